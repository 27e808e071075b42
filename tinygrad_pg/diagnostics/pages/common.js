const getById = (id) => document.getElementById(id);
const data = JSON.parse(getById("data").textContent);

// createElement("p.muted", "text", child). Strings become text nodes, so a name is never parsed as HTML.
function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Make an element focusable, and call `handler` on a click or the Enter key.
function makeClickable(element, handler) {
  element.setAttribute("tabindex", 0);
  element.addEventListener("click", handler);
  element.addEventListener("keydown", (event) => event.key === "Enter" && handler());
  return element;
}

const createButton = (text, onclick) => Object.assign(createElement("button", text), { onclick });
const parenthesizeNegative = (text) => (text.startsWith("-") ? `(${text})` : text);

function createTable([header, ...rows]) {
  const createRow = (cells, tag) => createElement("tr", cells.map((cell) => createElement(tag, cell)));
  return createElement("div.scrollable",
    createElement("table.data-table", createRow(header, "th"), rows.map((cells) => createRow(cells, "td"))));
}

// Arrays come from serialize_array in page.py. Throughout, j is a flat index.
const countColumns = (array) => array.shape.at(-1) ?? 1;
const countCells = (array) => array.rows.flat().length; // fewer than its size if it was truncated
const getCell = (array, j) => array.rows[Math.floor(j / countColumns(array))][j % countColumns(array)].trim();

function formatIndex(array, j) {
  const rowIndex = array.rowLabels[Math.floor(j / countColumns(array))].split(",").filter(Boolean);
  return array.shape.length ? `[${[...rowIndex, j % countColumns(array)].join(", ")}]` : "";
}

// With `onSelect`, each cell is clickable. A large array starts collapsed, unless `alwaysExpanded`.
function createArrayTable(array, onSelect, alwaysExpanded = false) {
  const COLLAPSED_SIZE = 4; // rows and columns
  const container = createElement("div.array");
  const size = array.shape.reduce((a, b) => a * b, 1), cellCount = countCells(array);
  const isCollapsible = !alwaysExpanded && cellCount > 64 &&
    (array.rows.length > COLLAPSED_SIZE || array.rows[0].length > COLLAPSED_SIZE);
  let selectedIndex = 0;

  function createCell(text, j) {
    const cell = createElement(/inf|nan/.test(text) ? "td.non-finite" : "td", text);
    if (!onSelect) return cell;
    cell.classList.toggle("selected", j === selectedIndex);
    return makeClickable(cell, () => {
      container.querySelector(".selected")?.classList.remove("selected");
      cell.classList.add("selected");
      onSelect((selectedIndex = j));
    });
  }

  function renderTable(isExpanded) {
    const getVisible = (items) => (isExpanded ? items : items.slice(0, COLLAPSED_SIZE));
    const hasRowLabels = array.shape.length > 1;
    const rows = getVisible(array.rows).map((row, i) =>
      createElement("tr", hasRowLabels && createElement("th", array.rowLabels[i]),
        getVisible(row).map((text, k) => createCell(text, i * countColumns(array) + k))));
    const header = array.shape.length > 0 && cellCount > 0 &&
      createElement("tr", hasRowLabels && createElement("th"),
        getVisible(array.rows[0]).map((_, k) => createElement("th", k)));
    const expandLabel = cellCount < size ? `Show the first ${cellCount} of ${size}` : `Show all ${size}`;
    const toggleButton = isCollapsible &&
      createButton(isExpanded ? "Show less" : expandLabel, () => renderTable(!isExpanded));
    container.replaceChildren(createElement("div",
      createElement("div.scrollable", createElement("table", header, rows)),
      (isCollapsible || !cellCount) && createElement("p.muted", array.summary, " ", toggleButton),
      array.nonFinite && createElement("p.warning", `Non-finite: ${array.nonFinite}`)));
  }

  renderTable(!isCollapsible);
  if (onSelect && cellCount) onSelect(0);
  return container;
}
