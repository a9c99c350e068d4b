// Which images a search finds. The names cover the whole cache, unless it is very large.

const fold = (text) => text.normalize("NFKC").toLowerCase().replaceAll("\\", "/");
const words = (text) => text.match(/[\p{L}\p{N}]+/gu) ?? [];
const extension = (path) => path.match(/\.[^./]*$/)?.[0] ?? "";

const names = (await inflate(data.names).json()).map(([row, key, label]) => ({ row, key: fold(key), label: fold(label) }));
const knowsEveryName = names.length === data.rows;
const wordsOf = (name) => (name.words ??= words(`${name.key} ${name.label}`));

// The ways to match a name, the most exact first. `_rules` in selection.py has the same for --key.
function nameRules(path) {
  const [parts, wanted] = [path.split("/"), words(path)];
  return [
    ...parts.map((_, at) => parts.slice(at).join("/")).map((tail) => ({ key }) => key === tail),
    ({ key }) => key.endsWith(`/${path}`),
    ({ label }) => label === path,
    ({ key }) => `/${key}`.endsWith(`/${path}${extension(key)}`),
    (name) => wanted.length && wanted.every((word) => wordsOf(name).includes(word)),
    // Not for a whole file name, or ant_2.jpg would find ant_120.jpg.
    (name) =>
      wanted.length &&
      !(extension(path) && name.key.endsWith(extension(path))) &&
      wanted.every((word) => `${name.key} ${name.label}`.includes(word)),
  ];
}

// What a search or an address asks for:
//   wanted   the option that asks the command for the same, as { index } or { key }
//   rows     the cache's best matches
//   exists   false if the cache is known to have none
//   listed   the page's images that match at all, the best first
function findRow(row) {
  const exists = row < data.rows;
  return { wanted: { index: row }, rows: exists ? [row] : [], exists, listed: images.filter((image) => image.row === row) };
}

function findName(key) {
  const groups = nameRules(fold(key)).map((rule) => names.filter(rule).map(({ row }) => row));
  const rows = groups.find((group) => group.length) ?? [];
  const listed = [...new Set(groups.flat().filter((row) => imageAt.has(row)))].map((row) => imageAt.get(row));
  return { wanted: { key }, rows, exists: rows.length > 0 || !knowsEveryName, listed };
}

// Null for an empty search. A bare number is a row, unless a file or a class has it as its name.
function find(search) {
  const text = search.trim().replace(/^(["'])(.+)\1$/, "$2"); // a copied path has quotes
  const [, prefix, digits] = text.match(/^(row\s*#?|#)?\s*(\d{1,15})$/i) ?? [];
  const isNamed = ({ key, label }) => label === text || fileName(key) === text + extension(key);
  const isRow = prefix || (digits === `${Number(digits)}` && Number(digits) < data.rows && !names.some(isNamed));
  if (isRow) return findRow(Number(digits));
  return text ? findName(text) : null;
}
