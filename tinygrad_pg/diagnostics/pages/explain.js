// The data comes from explain_page.py. There is one frame for each node, then one for each step of
// the backward pass, and then one for the result.
const { nodes, steps, arrays } = data;
const y = nodes.at(-1), LAST_FRAME = nodes.length + steps.length;
const viewport = getById("graph"), svg = viewport.querySelector("svg");
const nodeElements = nodes.map((_, i) => getById("n" + i));
const gradientRows = nodeElements.map((element) => [...element.querySelectorAll(".gradient")]);
const seedGradientLabel = gradientRows.at(-1).map((row) => row.textContent); // ∂y/∂y = 1
const getIncomingSteps = (nodeIndex) => steps.filter((step) => step.parent === nodeIndex);
let currentFrame = 0;

// The side panel.

const createLabeledArray = (label, arrayIndex, onSelect) =>
  createElement("div", createElement("h3", label), createArrayTable(arrays[arrayIndex], onSelect));

const renderWarnings = () => data.warnings.map((text) => createElement("p.warning", text));

const renderVjp = (step) => createElement("div.vjp",
  createElement("div", createElement("h3", "The VJP"), createElement("div.math", step.formula)),
  createElement("div", createElement("h3", "The code that ran"), createElement("div.code", step.code)));

function renderProducts(step, j) {
  if (typeof step.products === "string") return createElement("p.muted", step.products);
  const products = step.products[j] ?? [];
  if (!products.length) return createElement("p.muted", data.noProductsMessage);
  const rows = products.map(([gName, derivativeName, g, derivative, product]) =>
    createElement("p.numeric", `${gName} × ${derivativeName} = `,
      createElement("b", `${g} × ${parenthesizeNegative(derivative)}`), ` = ${product}`));
  return [
    products.length > 1 && createElement("p.muted", `It is the sum of ${products.length} products.`),
    createElement("div.scrollable", rows),
  ];
}

// A gradient's table. Selecting an element lists its products from each of `sourceSteps`.
function renderGradient(heading, name, arrayIndex, sourceSteps) {
  const container = createElement("div.products"), array = arrays[arrayIndex];

  function showProducts(j) {
    const terms = sourceSteps.map((step) => getCell(arrays[step.parentGrad], j));
    const sum = terms.length > 1 ? ` = ${terms.map((x, k) => (k ? parenthesizeNegative(x) : x)).join(" + ")}` : "";
    const equation = `${name}${formatIndex(array, j)}${sum} = ${getCell(array, j)}`;
    container.replaceChildren(createElement("div",
      createElement("p.numeric.total", createElement("b", equation)),
      sourceSteps.map((step) => [
        sourceSteps.length > 1 && createElement("h3", `From ${nodes[step.node].title}`),
        renderProducts(step, j),
      ])));
  }

  const label = heading + (countCells(array) > 1 ? ". Select an element." : "");
  return [createLabeledArray(label, arrayIndex, showProducts), container];
}

function renderForwardStep(node) {
  const description = {
    leaf: "A leaf is an input or a parameter. The backward pass will compute its gradient.",
    constant: "A constant gets no gradient.",
  }[node.type];
  return [
    description && createElement("p", description),
    node.notes.map((text) => createElement("p.math", text)),
    createElement("div.arrays",
      [...new Set(node.inputs)].map((i) => createLabeledArray(`Input ${nodes[i].name}`, nodes[i].value))),
    createLabeledArray(`The value of ${node.name}`, node.value),
  ];
}

function renderBackwardStep(step) {
  const node = nodes[step.node], parent = nodes[step.parent], incomingSteps = getIncomingSteps(step.parent);
  const isOnlyTerm = incomingSteps.length === 1;
  const heading = isOnlyTerm
    ? `This gives ${parent.derivative}`
    : `Term ${incomingSteps.indexOf(step) + 1} of ${incomingSteps.length} for ${parent.derivative}`;
  return [
    renderVjp(step),
    createElement("div.arrays",
      createLabeledArray(`${data.gName} = ${node.derivative}`, step.g),
      step.savedValues.map(([name, arrayIndex]) => createLabeledArray(name, arrayIndex))),
    renderGradient(heading, isOnlyTerm ? parent.derivative : "term", step.parentGrad, [step]),
    step.broadcastNote && createElement("p", step.broadcastNote),
    step.previousGrad !== null && createElement("div.arrays",
      createLabeledArray("The accumulated gradient was", step.previousGrad),
      createLabeledArray("It is now", step.accumulatedGrad)),
    createElement("p.muted", data.notation),
  ];
}

function renderResult() {
  const leafIndices = nodes.flatMap((node, i) => (node.type === "leaf" ? [i] : []));
  const [checkDescription, checkRows] = data.gradientCheck ?? [];
  return [
    renderWarnings(),
    leafIndices.map(renderNodeGradient),
    checkRows && [createElement("h2", "Gradient check"), createElement("p", checkDescription), createTable(checkRows)],
  ];
}

function renderNodeGradient(nodeIndex) {
  const node = nodes[nodeIndex];
  return node === y
    ? createLabeledArray(`${node.derivative}, where the backward pass starts`, node.gradient)
    : renderGradient(node.derivative, node.derivative, node.gradient, getIncomingSteps(nodeIndex));
}

function renderNodeDetails(nodeIndex) {
  const node = nodes[nodeIndex], incomingSteps = getIncomingSteps(nodeIndex);
  const outgoingSteps = steps.filter((step) => step.node === nodeIndex), hasSeveralTerms = incomingSteps.length > 1;
  return [
    createElement("p", createButton("Close", () => showFrame(currentFrame))),
    renderForwardStep(node),
    node.gradient !== null && [
      createElement("h2", hasSeveralTerms ? `Its gradient accumulates ${incomingSteps.length} terms` : "Its gradient"),
      renderNodeGradient(nodeIndex),
      incomingSteps.map((step, k) => [
        createElement("h3", `${hasSeveralTerms ? `Term ${k + 1}` : "It"} comes from ${nodes[step.node].title}`),
        renderVjp(step),
        hasSeveralTerms && createArrayTable(arrays[step.parentGrad]),
      ]),
    ],
    outgoingSteps.length > 0 && [
      createElement("h2", "What it propagates to its parents"),
      createElement("p.muted", `Here the upstream gradient ${data.gName} is ${node.derivative}.`),
      outgoingSteps.map(renderVjp),
    ],
  ];
}

function updatePanel(status, title, content) {
  getById("status").textContent = status;
  getById("title").textContent = title;
  getById("content").replaceChildren(createElement("div", content));
  getById("panel").scrollTop = 0;
}

// The computation graph.

function showFrame(requestedFrame) {
  const frame = (currentFrame = Math.max(0, Math.min(LAST_FRAME, requestedFrame)));
  const isBackward = frame >= nodes.length, step = steps[frame - nodes.length];
  const completedSteps = isBackward ? steps.slice(0, frame - nodes.length + 1) : [];
  const currentNode = isBackward ? step?.node : frame;
  document.body.className = isBackward ? "backward" : "forward";

  // Each node shows the gradient that it has accumulated up to this frame.
  const labels = isBackward ? { [nodes.length - 1]: seedGradientLabel } : {};
  for (const { parent, gradientLabel } of completedSteps) labels[parent] = gradientLabel;
  nodeElements.forEach((element, i) => {
    element.classList.remove("selected");
    element.classList.toggle("pending", i > frame);
    element.classList.toggle("current", i === currentNode || (frame === LAST_FRAME && nodes[i].type === "leaf"));
    element.classList.toggle("target", i === step?.parent);
    gradientRows[i].forEach((row, k) => (row.textContent = labels[i]?.[k] ?? ""));
  });
  const visitedEdges = new Set(completedSteps.map(({ edge }) => edge));
  for (const edge of svg.querySelectorAll(".edge")) {
    const consumerIndex = parseInt(edge.id.slice(1));
    edge.classList.toggle("pending", consumerIndex > frame);
    edge.classList.toggle("visited", visitedEdges.has(edge.id));
    edge.classList.toggle("current", isBackward ? edge.id === step?.edge : consumerIndex === frame);
  }

  if (frame === LAST_FRAME) {
    updatePanel("Result", `The gradient of ${y.name} for each leaf`, renderResult());
    scrollToNodes(nodes.findIndex((node) => node.type === "leaf"));
  } else if (isBackward) {
    const title = `From ${nodes[step.node].title} back to ${nodes[step.parent].name}`;
    updatePanel(`Backward pass, step ${completedSteps.length} of ${steps.length}`, title, renderBackwardStep(step));
    scrollToNodes(step.node, step.parent);
  } else {
    const content = [frame === 0 && renderWarnings(), renderForwardStep(nodes[frame])];
    updatePanel(`Forward pass, step ${frame + 1} of ${nodes.length}`, nodes[frame].title, content);
    scrollToNodes(frame, ...nodes[frame].inputs);
  }
  getById("slider").value = frame;
  getById("previous").disabled = frame === 0;
  getById("next").disabled = frame === LAST_FRAME;
}

function selectNode(nodeIndex) {
  nodeElements.forEach((element, i) => element.classList.toggle("selected", i === nodeIndex));
  updatePanel("One node, after the backward pass", nodes[nodeIndex].title, renderNodeDetails(nodeIndex));
}

// Scroll the minimum distance that shows these nodes. If they do not all fit, the first has priority.
function scrollToNodes(...nodeIndices) {
  function computeOffset(start, end, viewportSize) {
    const padding = Math.max(0, Math.min(24, (viewportSize - (end - start)) / 2));
    return Math.min(start - padding, Math.max(0, end + padding - viewportSize));
  }

  for (const i of nodeIndices.reverse()) {
    const rect = nodeElements[i].getBoundingClientRect(), { left, top } = viewport.getBoundingClientRect();
    viewport.scrollBy(
      computeOffset(rect.left - left, rect.right - left, viewport.clientWidth),
      computeOffset(rect.top - top, rect.bottom - top, viewport.clientHeight));
  }
}

// The graph's font size is 14 px at a zoom of 1, and MIN_ZOOM keeps it at 12 px or more.
const { width, height } = svg.viewBox.baseVal, MIN_ZOOM = 0.86, MAX_ZOOM = 3;
let zoom = 1;

function setZoom(requestedZoom) {
  const centerX = (viewport.scrollLeft + viewport.clientWidth / 2) / zoom;
  const centerY = (viewport.scrollTop + viewport.clientHeight / 2) / zoom;
  zoom = Math.max(MIN_ZOOM, Math.min(MAX_ZOOM, requestedZoom));
  Object.assign(svg.style, { width: `${width * zoom}px`, height: `${height * zoom}px` });
  viewport.scrollTo(centerX * zoom - viewport.clientWidth / 2, centerY * zoom - viewport.clientHeight / 2);
  getById("zoom-out").disabled = zoom === MIN_ZOOM;
  getById("zoom-in").disabled = zoom === MAX_ZOOM;
}

let dragDistance = 0; // in pixels, since the last mousedown
viewport.onmousedown = () => (dragDistance = 0);
viewport.onmousemove = (event) => {
  if (event.buttons !== 1) return;
  dragDistance += Math.abs(event.movementX) + Math.abs(event.movementY);
  viewport.scrollBy(-event.movementX, -event.movementY);
};
viewport.onkeydown = () => (dragDistance = 0);
nodeElements.forEach((element, i) => makeClickable(element, () => dragDistance < 5 && selectNode(i)));
getById("zoom-in").onclick = () => setZoom(zoom * 1.25);
getById("zoom-out").onclick = () => setZoom(zoom / 1.25);

getById("slider").max = LAST_FRAME;
getById("slider").oninput = (event) => showFrame(Number(event.target.value));
getById("previous").onclick = () => showFrame(currentFrame - 1);
getById("next").onclick = () => showFrame(currentFrame + 1);
getById("backward-pass").onclick = () => showFrame(nodes.length);
getById("result").onclick = () => showFrame(LAST_FRAME);
document.addEventListener("keydown", (event) => {
  const frame = { ArrowLeft: currentFrame - 1, ArrowRight: currentFrame + 1, Home: 0, End: LAST_FRAME }[event.key];
  if (frame === undefined || event.altKey || event.metaKey) return;
  event.preventDefault();
  showFrame(frame);
});

document.title = getById("heading").textContent = data.title;
getById("introduction").textContent = data.introduction;
showFrame(0);
// Fit the graph to the viewport's width, with a font no larger than the panel's.
setZoom(Math.min((viewport.clientWidth - 20) / width, parseFloat(getComputedStyle(document.body).fontSize) / 14));
showFrame(0);
