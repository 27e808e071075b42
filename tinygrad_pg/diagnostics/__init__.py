"""Tools that show and check gradients.

`explain` shows one gradient. It records a backward pass (trace), formats each step (formulas,
source_code, step_formatter, products), and renders the steps as text (text_report) or as an HTML
page (graph_svg, explain_page).
`explain_update` shows how one update changes π (update, policy_changes, update_page).
`audit` measures an estimator's bias and variance against the exact ∇J (audit, episodes,
audit_report).
"""
