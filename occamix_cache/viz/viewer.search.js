// Which images a search finds, and the command that fetches one that the page lacks.

// The same rule as `_words` in selection.py, so that --key finds what the search would.
const words = (text) => text.normalize("NFKC").toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
const searchable = new Map(images.map((image) => [image, words(`${image.key} ${image.label}`).join(" ")]));
const searchText = () => state.search.trim().replace(/^(["'])(.*)\1$/, "$2"); // a copied path has quotes

function searchedRow() {
  const text = searchText();
  return /^(0|[1-9]\d*)$/.test(text) && Number(text) < data.rows ? Number(text) : null;
}

// The images that match the search, in the gallery's order.
function matching() {
  const [wanted, row] = [words(searchText()), searchedRow()];
  const path = `/${searchText().replaceAll("\\", "/")}`;
  const found = images.filter(
    (image) =>
      image.row === row ||
      path.endsWith(`/${image.key}`) ||
      wanted.every((word) => searchable.get(image).includes(word)),
  );
  return state.fewest ? found.sort((a, b) => a.counts[state.level] - b.counts[state.level]) : found;
}

const currentImage = () => matching().find((image) => image.row === state.row);

function quoted(text) {
  if (/^[\w./-]+$/.test(text)) return text;
  return data.windows ? `"${text.replaceAll('"', "")}"` : `'${text.replaceAll("'", "'\\''")}'`;
}

// What was asked for, and the command that makes a page with it.
function missingImage() {
  const byName = searchText() && searchedRow() === null && !matching().length;
  const [option, value] = byName ? ["key", searchText()] : ["index", state.row];
  return {
    wanted: byName ? `“${value}”` : `row ${value}`,
    command: data.command
      ? `${data.command} --${option} ${quoted(String(value))}`
      : `render_page(cache, dataset=dataset, ${option}=${JSON.stringify(value)})`,
  };
}
