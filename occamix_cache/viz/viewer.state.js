// What is shown. It is kept in the address, so a reload, Back or a colleague sees the same.

const modeButtons = [...document.getElementsByName("mode")];
const modes = modeButtons.map((button) => button.value);
// The mixer behind each mode that shows a training view. The other modes show the stored maps.
const mixerOf = { attention: "mix", chosen: "mix", mix: "mix", shifted: "shifted", blob: "blob" };
const storedQ = levels.map((level) => level.q);

const state = {}; // row is null where a search's best matches are not on the page
const listeners = [];
let found = null; // the result of state.search
let retry;

// The index of the value that is nearest to `wanted`.
function nearest(values, wanted) {
  const distances = values.map((value) => Math.abs(value - wanted));
  return distances.indexOf(Math.min(...distances));
}

function canDraw(mode, image) {
  if (mixerOf[mode]) return Boolean(image.preview);
  return mode !== "means" || image.row in data.photos;
}

const currentImage = () => imageAt.get(state.row);
const currentMode = () => (!currentImage() || canDraw(state.mode, currentImage()) ? state.mode : "borders");
const currentLevel = () => nearest(storedQ, state.q);
const currentTopN = () => preview.topNs[nearest(preview.topNs, state.topN)];
const qStops = () => (mixerOf[currentMode()] ? preview.qValues : storedQ);
const currentQ = () => qStops()[nearest(qStops(), state.q)];
const currentView = (image) => image.preview.views[nearest(preview.qValues, state.q)];

// What a mixer gave at the current q and top_n: { labels, offset, pasted }.
function currentMix(image, mixer) {
  const mixes = currentView(image).mixes[mixer];
  return mixes[mixer === "blob" ? 0 : nearest(preview.topNs, state.topN)];
}

// The gallery's images, in order.
function listed() {
  const level = currentLevel();
  const list = [...(found?.listed ?? images)];
  return state.fewest ? list.sort((a, b) => a.counts[level] - b.counts[level]) : list;
}

function update(changes) {
  Object.assign(state, changes);
  writeAddress();
  for (const listener of listeners) listener();
}

// Stays on the current image if it is among the best matches.
function setSearch(search, changes = {}) {
  found = find(search);
  const rows = found?.rows ?? images.map((image) => image.row);
  const onPage = rows.filter((row) => imageAt.has(row));
  update({ search, row: onPage.includes(state.row) ? state.row : (onPage[0] ?? null), ...changes });
}

// A row in the address counts for more than a search there, which is dropped if it hides the row.
function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const number = (name, otherwise) => (/^\d{1,15}$/.test(fields.get(name)) ? Number(fields.get(name)) : otherwise);
  const [row, search] = [number("row", null), fields.get("search") ?? ""];
  const hidesRow = row !== null && !find(search)?.listed.includes(imageAt.get(row));
  state.row = null;
  setSearch(hidesRow ? "" : search, {
    ...(row !== null && { row }),
    q: number("q", data.q),
    mode: [fields.get("mode"), "mix", "blob", "borders"].find((mode) => modes.includes(mode)),
    topN: number("top_n", preview?.topN),
    fewest: fields.get("order") === "fewest",
  });
}

function writeAddress() {
  const fields = new URLSearchParams({ row: state.row, q: currentQ(), mode: state.mode });
  if (state.row === null) fields.delete("row");
  if (!data.qRange) fields.delete("q");
  if (preview?.topN) fields.set("top_n", currentTopN());
  if (state.fewest) fields.set("order", "fewest");
  if (state.search) fields.set("search", state.search);
  clearTimeout(retry);
  try {
    history.replaceState(null, "", `#${fields}`);
  } catch {
    // Browsers limit how often the address changes. Some throw, and some ignore the call.
  }
  if (location.hash !== `#${fields}`) retry = setTimeout(writeAddress, 1000);
}
