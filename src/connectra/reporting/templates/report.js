const names = new Intl.Collator(undefined, { numeric: true });

function sortBy(heading, body) {
  const descending = heading.getAttribute("aria-sort") === "ascending";
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const sign = descending ? -1 : 1;
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    if (!("value" in a.dataset)) return sign * names.compare(a.textContent, b.textContent);
    // Missing numbers go last in either direction.
    const missing = (a.dataset.value === "") - (b.dataset.value === "");
    return missing || sign * (a.dataset.value - b.dataset.value);
  });
  body.append(...rows);
}

function filterBy(text, body, output) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  let shown = 0;
  for (const row of body.rows) {
    const content = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => content.includes(word));
    shown += !row.hidden;
  }
  output.value = words.length ? `${shown} of ${body.rows.length} rows match.` : "";
}

for (const block of document.querySelectorAll(".table")) {
  const [body, input, output] = ["tbody", "input", "output"].map((tag) => block.querySelector(tag));
  input?.addEventListener("input", () => filterBy(input.value, body, output));
  for (const heading of block.querySelectorAll("th")) {
    heading.addEventListener("click", () => sortBy(heading, body));
  }
}

for (const panel of document.querySelectorAll(".panel")) {
  panel.querySelector("a").href = panel.querySelector("img").src;
}

// Inside a notebook's frame a link to a fragment would load the notebook itself.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
