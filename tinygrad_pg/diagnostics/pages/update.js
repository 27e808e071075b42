// The data comes from update_page.py. Numbers are formatted strings, parsed only to scale a chart.
const { steps, estimators, parameters, actionNames } = data;
let estimator = estimators.find(({ name }) => name === "baseline");
let t = data.initialStep, parameterIndex = data.initialParameter, actionDimension = 0;

const setContent = (id, ...children) => getById(id).replaceChildren(createElement("span", children));
const getSignClass = (value) => (Number(value) > 0 ? "positive" : Number(value) < 0 ? "negative" : "zero");
const getMaxMagnitude = (values) => Math.max(...values.map((value) => Math.abs(value))) || 1;
const selectStepOnClick = (element, k) => Object.assign(element, { onclick: () => selectStep(k) });

function applyStyle(element, style) {
  Object.assign(element.style, style);
  return element;
}

// Convert TeX-style subscripts and superscripts, as in "γ^t R_{t+1}", to elements.
const renderMath = (text) => text.split(/([_^](?:\{.*?\}|.))/).map((token, i) =>
  i % 2 ? createElement(token[0] === "_" ? "sub" : "sup", token.slice(1).replace(/[{}]/g, "")) : token);

// 1. The episode.

function createWeightBars() {
  const weights = estimator.weights.map(Number);
  const axisMax = Math.max(0, ...weights), axisRange = axisMax - Math.min(0, ...weights) || 1;
  return weights.map((w) => createElement(`div.weight-bar.${getSignClass(w)}`, applyStyle(createElement("div"), {
    top: `${(100 * (axisMax - Math.max(w, 0))) / axisRange}%`,
    height: `${(100 * Math.abs(w)) / axisRange}%`,
  })));
}

function renderTimeline() {
  const createRow = (label, cells, selector = "tr") => createElement(selector,
    createElement("th", renderMath(label)),
    cells.map((cell, k) => selectStepOnClick(createElement(`td.${getSignClass(estimator.weights[k])}`, cell), k)));
  getById("timeline").replaceChildren(createElement("table",
    createRow("step t", steps.map((_, k) => k)),
    createRow("action A_t", steps.map((step) => step.action)),
    createRow("reward R_{t+1}", steps.map((step) => step.reward)),
    createRow("return G_t", steps.map((step) => step.G)),
    createRow("critic v̂(S_t)", steps.map((step) => step.value)),
    createRow("weight w_t", estimator.weights, "tr.weights"),
    createRow("", createWeightBars())));
  // The timeline of a long episode scrolls, so an overview shows all of its weights.
  const bars = steps.length > 40 ? createWeightBars() : [];
  getById("overview").replaceChildren(...bars.map((bar, k) => selectStepOnClick(createElement("div", bar), k)));
}

// 2. π before and after the update.

function createProbabilityBars(before, after) {
  const createBar = (className, p) => applyStyle(createElement(`div.bar.${className}`), { width: `${100 * p}%` });
  return createElement("div.probability-bars", actionNames.map((name, a) => [
    createElement(name === steps[t].action ? "b" : "span", name),
    createElement("div", createBar("before", before[a]), createBar("after", after[a])),
  ]));
}

// Plot both normal densities, and their rescaled difference, which makes even a small change visible.
function createDensityPlot(before, changes) {
  const [mean, std, meanChange, stdChange] = [before, changes]
    .flatMap((outputs) => [outputs[actionDimension], outputs[actionNames.length + actionDimension]]).map(Number);
  const action = steps[t].actionComponents[actionDimension];
  const halfWidth = Math.max(4 * std, 1.2 * Math.abs(action - mean));
  const xs = Array.from({ length: 201 }, (_, k) => k / 2), actionX = 50 + (50 * (action - mean)) / halfWidth;
  const computeDensity = (mu, sigma) =>
    xs.map((x) => Math.exp(-(((mean + (x / 50 - 1) * halfWidth - mu) / sigma) ** 2) / 2) / sigma);
  const densityBefore = computeDensity(mean, std);
  const densityAfter = computeDensity(mean + meanChange, Math.max(std + stdChange, std / 100));
  const difference = densityAfter.map((p, k) => p - densityBefore[k]);
  const formatPoints = (ys, originY, scale) =>
    `0,${originY} ${ys.map((y, k) => `${xs[k]},${originY - y * scale}`).join(" ")} 100,${originY}`;
  const scale = 66 / Math.max(1.2 / std, ...densityAfter), plot = createElement("div");
  plot.innerHTML = `<svg class="density-plot" viewBox="0 0 100 100" preserveAspectRatio="none">
    <polygon points="${formatPoints(densityBefore, 68, scale)}" fill="#94a3b8" opacity="0.6"/>
    <polyline points="${formatPoints(densityAfter, 68, scale)}" fill="none" stroke="var(--sign-color)" stroke-width="2.5"/>
    <polygon points="${formatPoints(difference, 86, 13 / getMaxMagnitude(difference))}" fill="var(--sign-color)" opacity="0.6"/>
    <path d="M0 86H100" stroke="#64748b"/><path d="M${actionX} 0V100" stroke="#0f172a" stroke-dasharray="4 3"/></svg>`;
  const label = createElement("span", renderMath(`A_t = ${action}`));
  return [
    plot,
    createElement("div.axis", applyStyle(label, { left: `${Math.max(16, Math.min(84, actionX))}%` })),
    createElement("p.muted", "The lower curve is the change in density, magnified."),
  ];
}

// The second argument is a PolicyChange from policy_changes.py.
function renderPolicyChange(id, [after, changes, relativeChange]) {
  const before = data.outputsBefore[t], name = actionNames[actionDimension];
  const rows = data.isGaussian
    ? [[`μ of ${name}`, actionDimension], [`σ of ${name}`, actionNames.length + actionDimension]]
    : actionNames.map((action, a) => [`π(${action})`, a]);
  const signClass = relativeChange.endsWith("more") ? "positive" : relativeChange ? "negative" : "zero";
  getById(id).replaceChildren(createElement(`div.${signClass}`,
    createElement("p.summary", "The action that was taken becomes ",
      createElement("b", `${relativeChange || "no more or less"} likely`), "."),
    data.isGaussian ? createDensityPlot(before, changes) : createProbabilityBars(before, after),
    createTable([
      ["", [createElement("span.swatch.before"), "before"], [createElement("span.swatch.after"), "after"], "change"],
      ...rows.map(([label, k]) => [label, before[k], after[k], changes[k]]),
    ])));
}

function renderTermChange() {
  const [w, tick] = estimator.sliderOptions[t][getById("slider").value];
  setContent("slider-value", renderMath(`w_t = ${w}`));
  getById("reset").disabled = tick === null;
  renderPolicyChange("term-change", tick === null ? estimator.termChanges[t] : data.tickChanges[t][tick]);
}

function resetSlider() {
  getById("slider").max = estimator.sliderOptions[t].length - 1;
  getById("slider").value = estimator.sliderOptions[t].findIndex(([, tick]) => tick === null);
  renderTermChange();
}

function selectStep(requestedStep) {
  t = Math.max(0, Math.min(steps.length - 1, requestedStep));
  const step = steps[t], w = estimator.weights[t], formula = estimator.substitutedFormulas[t];
  const action = data.isGaussian ? step.action : `“${step.action}”`;
  setContent("step-description", createElement("b", `At step ${t}`),
    ` the state is ${step.state}. The action is ${action}, and its weight is `,
    formula === parenthesizeNegative(w) ? "" : `${formula} = `, createElement("b", w), ".");
  setContent("term-change-title", renderMath(`This step's term alone: α w_t ∇log π(A_t|S_t), with α = ${estimator.lr}`));
  setContent("full-change-title", `The full update: all ${steps.length} terms`);
  getById("previous").disabled = t === 0;
  getById("next").disabled = t === steps.length - 1;
  resetSlider();
  renderPolicyChange("full-change", estimator.fullChanges[t]);
  highlightStep();
}

function highlightStep() {
  const timeline = getById("timeline"), termList = getById("terms");
  for (const element of document.querySelectorAll(".current")) element.classList.remove("current");
  const column = [...timeline.querySelectorAll("tr")].map((row) => row.cells[t + 1]);
  const termRow = termList.querySelectorAll("tr")[t + 1];
  for (const element of [...column, termRow, getById("overview").children[t]]) element?.classList.add("current");

  const [cellRect, timelineRect, labelRect] = [column[0], timeline, timeline.querySelector("th")]
    .map((element) => element.getBoundingClientRect());
  if (cellRect.left < labelRect.right || cellRect.right > timelineRect.right) {
    timeline.scrollBy(cellRect.left - (labelRect.right + timelineRect.right - cellRect.width) / 2, 0);
  }
  const [rowRect, listRect] = [termRow, termList].map((element) => element.getBoundingClientRect());
  if (rowRect.top < listRect.top + 2 * rowRect.height || rowRect.bottom > listRect.bottom) {
    termList.scrollBy(0, rowRect.top - (listRect.top + listRect.bottom) / 2);
  }
}

// 3. One parameter.

function selectParameter(index) {
  getById("parameter").value = parameterIndex = index;
  const { name, value, scores } = parameters[index], terms = estimator.terms[index];
  const maxMagnitude = getMaxMagnitude(terms);
  setContent("parameter-delta", `Δ${name} = `, renderMath("α Σ_t w_t ∂log π/∂"), `${name} = `,
    createElement("b", estimator.deltaTheta[index]));
  setContent("parameter-values",
    `With learning rate α = ${estimator.lr}, it changes from ${value} to ${estimator.thetaAfter[index]}.`);
  const rows = terms.map((term, k) => {
    const width = (50 * Math.abs(term)) / maxMagnitude;
    const bar = applyStyle(createElement("div.bar"), { width: `${width}%`, marginLeft: `${term < 0 ? 50 - width : 50}%` });
    const cells = [k, estimator.weights[k], scores[k], term, bar].map((cell) => createElement("td", cell));
    return selectStepOnClick(createElement(`tr.${getSignClass(term)}`, cells), k);
  });
  const header = ["t", renderMath("w_t"), "∂log π", "term", ""].map((text) => createElement("th", text));
  getById("terms").replaceChildren(createElement("table.data-table", createElement("tr", header), rows));
  getById("arrays").querySelectorAll("td").forEach((cell, i) => cell.classList.toggle("selected", i === index));
  highlightStep();
}

function renderDeltaArrays() {
  getById("arrays").replaceChildren(...estimator.deltaArrays.map(([name, array]) =>
    createElement("div", createElement("h3", `The change in ${name}`), createArrayTable(array, null, true))));
  getById("arrays").querySelectorAll("td").forEach((cell, i) => makeClickable(cell, () => selectParameter(i)));
}

function selectEstimator(newEstimator) {
  estimator = newEstimator;
  getById("estimators").querySelectorAll("button").forEach((button, k) =>
    button.setAttribute("aria-pressed", estimators[k] === estimator));
  setContent("formula", renderMath(`w_t = ${estimator.formula}`));
  setContent("estimator-description", estimator.description);
  renderTimeline();
  renderDeltaArrays();
  selectParameter(parameterIndex);
  selectStep(t);
}

setContent("equation", renderMath("θ ← θ + α Σ_t w_t ∇log π(A_t|S_t)"));
setContent("episode-description", data.notes[0]);
setContent("notes",
  renderMath("The return G_t is the discounted sum of the rewards from step t on, and v̂ is an estimate of it. "),
  data.notes.slice(1).join(" "));
if (parameters.length.toLocaleString("en") !== data.parameterCount) {
  setContent("subset-note", `These are the ${parameters.length} that change most, of ${data.parameterCount}.`);
}
getById("estimators").append(...estimators.map((x) => createButton(x.name, () => selectEstimator(x))));
getById("parameter").append(...parameters.map(({ name }, i) => Object.assign(createElement("option", name), { value: i })));
getById("parameter").onchange = (event) => selectParameter(Number(event.target.value));
if (data.isGaussian && actionNames.length > 1) {
  const dropdown = createElement("select", actionNames.map((name) => createElement("option", name)));
  dropdown.onchange = () => { actionDimension = dropdown.selectedIndex; selectStep(t); };
  getById("dimensions").append(createElement("label", "The densities are for ", dropdown));
}
getById("slider").oninput = renderTermChange;
getById("reset").onclick = resetSlider;
getById("previous").onclick = () => selectStep(t - 1);
getById("next").onclick = () => selectStep(t + 1);
document.addEventListener("keydown", (event) => {
  const requestedStep = { ArrowLeft: t - 1, ArrowRight: t + 1 }[event.key];
  if (requestedStep === undefined || event.altKey || event.metaKey || event.target.matches("input, select")) return;
  event.preventDefault();
  selectStep(requestedStep);
});
selectEstimator(estimator);
