// A table that does not fit first wraps its cells, and failing that becomes a card per row.
// So no column is ever out of view.

// The rows as a full grid, in which a merged cell stands in every place that it covers.
function grid(rows) {
  const places = [...rows].map(() => []);
  [...rows].forEach((row, r) => {
    for (const cell of row.cells) {
      let c = 0;
      while (places[r][c]) c++;
      for (const covered of places.slice(r, r + cell.rowSpan))
        for (let k = 0; k < cell.colSpan; k++) covered[c + k] = cell;
    }
  });
  return places;
}

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function cards(table) {
  const heads = grid(table.tHead?.rows ?? []), text = (cell) => cell?.textContent.trim();
  const copy = (cell) => cell.cloneNode(true).childNodes;
  const rows = grid(table.tBodies[0].rows).map((row) => {
    const nTitles = Math.max(row.findIndex((cell) => cell.tagName === "TD"), 1);
    const field = (cell, c, labels) => {
      const label = labels.map((head) => text(head[c])).filter(Boolean).join(", ");
      return text(cell) && element("div", c < nTitles ? "title" : "", element("small", "", label), ...copy(cell));
    };
    // The last row of the head names the row labels.
    const fields = row.map((cell, c) => field(cell, c, c < nTitles ? heads.slice(-1) : heads));
    return element("section", "", ...fields.filter(Boolean));
  });
  return element("div", "cards", ...rows);
}

function fitTables() {
  for (const table of document.querySelectorAll("article table")) {
    const box = table.closest(".output, .table-wrapper");
    if (!box) continue;
    table.parentElement.querySelector(".cards")?.remove();
    table.classList.remove("wrapped", "replaced");
    const overflows = () => table.getBoundingClientRect().right > box.getBoundingClientRect().right;
    if (overflows()) table.classList.add("wrapped");
    if (overflows()) {
      table.classList.add("replaced");
      table.after(cards(table));
    }
  }
}

// A phone also fires "resize" when its address bar slides away.
let width = innerWidth;
addEventListener("DOMContentLoaded", fitTables);
addEventListener("resize", () => width !== innerWidth && ((width = innerWidth), fitTables()));
