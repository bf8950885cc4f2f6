// On a narrow screen, a table that does not fit is shown as a card per row, so that no column is lost.
const NARROW = matchMedia("(max-width: 67em)");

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
    const titles = row.slice(0, nTitles).flatMap((cell) => [" · ", ...copy(cell)]).slice(1);
    const fields = row.map((cell, c) => {
      const label = heads.map((head) => text(head[c])).filter(Boolean).join(", ");
      return c >= nTitles && text(cell) && element("div", "", element("small", "", label), ...copy(cell));
    });
    return element("section", "", element("b", "", ...titles), element("div", "fields", ...fields.filter(Boolean)));
  });
  return element("div", "cards", ...rows);
}

function fitTables() {
  for (const table of document.querySelectorAll("article table")) {
    const box = table.closest(".output, .table-wrapper");
    if (!box) continue;
    table.parentElement.querySelector(".cards")?.remove();
    table.style.display = "";
    if (NARROW.matches && box.scrollWidth > box.clientWidth + 1) {
      table.style.display = "none";
      table.after(cards(table));
    }
  }
}

// A phone also fires "resize" when its address bar slides away.
let width = innerWidth;
addEventListener("DOMContentLoaded", fitTables);
addEventListener("resize", () => width !== innerWidth && ((width = innerWidth), fitTables()));
