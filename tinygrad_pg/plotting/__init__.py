"""Figures of finished runs: learning curves, policy plots and GIFs. Needs the [lab] extra."""
