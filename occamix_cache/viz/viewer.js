const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { size, images, levels } = data;
const modes = [...document.querySelectorAll("[name=mode]")];
const zoom = Math.max(1, Math.floor(640 / size)); // borders are drawn after enlarging
const HINT = "Point at a superpixel for its number and area.";

let chosen = 0; // in `images`
let shown = null; // the labels and areas on the stage
let pointer = null; // the canvas pixel under the pointer
let draws = 0;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A map is the cache's own chunk: a zlib stream of little-endian labels.
async function inflate(text) {
  const bytes = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  return data.labelBytes === 1 ? new Uint8Array(buffer) : new Uint16Array(buffer);
}

async function picture(src) {
  const image = element("img", { src });
  await image.decode();
  return image;
}

function blank(side = size) {
  return element("canvas", { width: side, height: side }).getContext("2d");
}

async function pixelsOf(src) {
  const context = blank();
  context.drawImage(await picture(src), 0, 0);
  return context.getImageData(0, 0, size, size).data;
}

// The stage

function labelColours(areas) {
  return areas.map((_, label) => [0.618, 0.415, 0.732].map((turn) => 70 + 150 * ((label * turn) % 1)));
}

function meanColours(labels, areas, photo) {
  const means = areas.map(() => [0, 0, 0]);
  labels.forEach((label, at) => {
    for (let channel = 0; channel < 3; channel++) {
      means[label][channel] += photo[4 * at + channel] / areas[label];
    }
  });
  return means;
}

function paint(labels, areas, photo, mode) {
  const flat = blank();
  const pixels = flat.createImageData(size, size);
  if (photo && mode === "borders") {
    pixels.data.set(photo);
  } else {
    const colours = photo && mode === "means" ? meanColours(labels, areas, photo) : labelColours(areas);
    labels.forEach((label, at) => pixels.data.set([...colours[label], 255], 4 * at));
  }
  flat.putImageData(pixels, 0, 0);

  const context = $("view").getContext("2d");
  context.imageSmoothingEnabled = size > 64 && mode === "borders";
  context.drawImage(flat.canvas, 0, 0, size * zoom, size * zoom);
  if (mode !== "borders") return;
  context.fillStyle = "#ffd600";
  labels.forEach((label, at) => {
    const [x, y] = [at % size, Math.floor(at / size)];
    if (x + 1 < size && label !== labels[at + 1]) context.fillRect((x + 1) * zoom - 1, y * zoom, 1, zoom);
    if (y + 1 < size && label !== labels[at + size]) context.fillRect(x * zoom, (y + 1) * zoom - 1, zoom, 1);
  });
}

async function draw() {
  const turn = ++draws;
  const [image, level] = [images[chosen], $("level").valueAsNumber];
  $("stage").ariaBusy = true;
  const [labels, photo] = await Promise.all([inflate(image.maps[level]), image.photo && pixelsOf(image.photo)]);
  if (turn !== draws) return; // something newer was asked for meanwhile

  const areas = Array(levels[level].max + 1).fill(0);
  labels.forEach((label) => areas[label]++);
  const found = areas.filter(Boolean).length;
  paint(labels, areas, photo, modes.find((mode) => mode.checked).value);
  shown = { labels, areas };
  $("key").textContent = image.key;
  $("label").textContent = [`Row ${image.row}`, image.label].filter(Boolean).join(" · ");
  $("q").textContent = levels[level].q;
  $("level").ariaValueText = `q = ${levels[level].q}`;
  $("found").textContent = found;
  drawDistribution(levels[level], found);
  point();
  $("stage").ariaBusy = false;
}

function point() {
  const context = $("glow").getContext("2d");
  const glow = context.createImageData(size, size);
  $("readout").textContent = HINT;
  if (pointer !== null && shown) {
    const wanted = shown.labels[pointer];
    const area = shown.areas[wanted];
    shown.labels.forEach((label, at) => label === wanted && glow.data.set([255, 255, 255, 110], 4 * at));
    $("readout").textContent = `Superpixel ${wanted}: ${area} px, ${((100 * area) / size ** 2).toFixed(1)}% of the image`;
  }
  context.putImageData(glow, 0, 0);
}

function drawDistribution({ bars, barWidth, min, median, max }, found) {
  const tallest = Math.max(...bars);
  $("bars").replaceChildren(
    ...bars.map((count, at) => {
      const range = barWidth > 1 ? `${at * barWidth} to ${(at + 1) * barWidth - 1}` : at;
      const bar = element("div", { title: `${count} images with ${range}` });
      bar.style.height = count ? `max(2px, ${(100 * count) / tallest}%)` : 0;
      bar.classList.toggle("here", at === Math.floor(found / barWidth));
      return bar;
    }),
  );
  $("axis-end").textContent = bars.length * barWidth - 1;
  $("spread").textContent = `Superpixels per image at this q, in the whole cache: ${min} to ${max}, median ${median}.`;
}

// The preview: each picture is a ground, with the photograph laid over it through a mask.

async function layered(caption, ground, { dim = false, photo, mask } = {}) {
  const context = blank();
  context.drawImage(await picture(ground), 0, 0, size, size);
  if (dim) {
    context.fillStyle = "#000000aa";
    context.fillRect(0, 0, size, size);
  }
  if (mask) {
    const cutOut = blank();
    cutOut.drawImage(await picture(mask), 0, 0);
    cutOut.globalCompositeOperation = "source-in";
    cutOut.drawImage(await picture(photo), 0, 0);
    context.drawImage(cutOut.canvas, 0, 0);
  }
  return element("figure", {}, context.canvas, element("figcaption", {}, caption));
}

async function drawPreview(image) {
  const { preview, photo } = image;
  $("preview").hidden = !preview;
  if (!preview) return;
  const rows = Object.entries(preview.cells).map(async ([topN, cells]) => {
    const mixes = preview.mixes.filter((mix) => mix.topN === Number(topN));
    const figures = [
      layered("attention", preview.attention),
      layered(`top ${topN} cells`, photo, { dim: true, photo, mask: cells }),
      ...mixes.flatMap(({ q, mask, pasted }) => [
        layered(`q = ${q}, top_n = ${topN}`, photo, { dim: true, photo, mask }),
        layered(`pasted = ${pasted.toFixed(2)}`, preview.partner, { photo, mask }),
      ]),
    ];
    return element("div", {}, ...(await Promise.all(figures)));
  });
  const ready = await Promise.all(rows);
  if (image !== images[chosen]) return;
  $("partner").textContent = preview.partnerKey;
  $("mixes").replaceChildren(...ready);
}

// The gallery

const buttons = images.map((image, at) =>
  element(
    "button",
    { title: `${image.key}\n${image.label}`, ariaLabel: image.key, onclick: () => choose(at) },
    image.photo ? element("img", { src: image.photo, alt: "", loading: "lazy" }) : String(image.row),
  ),
);

function choose(at) {
  const inGallery = $("gallery").contains(document.activeElement);
  chosen = at;
  buttons.forEach((button, other) => {
    button.ariaCurrent = other === at;
    button.tabIndex = other === at ? 0 : -1; // one tab stop; the arrows move within it
  });
  const [box, button] = [$("gallery"), buttons[at]].map((part) => part.getBoundingClientRect());
  if (button.top < box.top || button.bottom > box.bottom) $("gallery").scrollTop += button.top - box.top - 4;
  if (inGallery) buttons[at].focus({ preventScroll: true });
  draw();
  drawPreview(images[at]);
}

const matching = () => [...buttons.keys()].filter((at) => !buttons[at].hidden);
const folded = (text) => text.normalize("NFKC").toLowerCase();

function search() {
  const words = folded($("search").value).split(/\s+/);
  images.forEach(({ key, label }, at) => {
    buttons[at].hidden = !words.every((word) => folded(`${key} ${label}`).includes(word));
  });
  const found = matching();
  $("matches").textContent = `${found.length} of the ${images.length} images in this page`;
  if (found.length && !found.includes(chosen)) choose(found[0]);
}

function stepImage(by) {
  const found = matching();
  if (found.length) choose(found.at((found.indexOf(chosen) + by) % found.length));
}

function stepLevel(by) {
  $("level").valueAsNumber += by;
  draw();
}

const keys = {
  ArrowLeft: () => stepImage(-1),
  ArrowRight: () => stepImage(1),
  ArrowUp: () => stepLevel(1),
  ArrowDown: () => stepLevel(-1),
  "/": () => $("search").select(),
  m: () => modes[(modes.findIndex((mode) => mode.checked) + 1) % modes.length].click(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === $("search")) {
    if (event.key !== "Enter") return;
    event.preventDefault();
    return buttons[chosen].focus();
  }
  if (event.target.matches("input") && event.key.startsWith("Arrow")) return; // it has its own use for them
  const action = keys[event.key] ?? keys[event.key.toLowerCase()];
  if (action) {
    event.preventDefault();
    action();
  }
});

$("view").onpointermove = $("view").onpointerdown = (event) => {
  const box = $("view").getBoundingClientRect();
  const cell = (offset, extent) => Math.max(0, Math.min(size - 1, Math.floor((offset / extent) * size)));
  pointer = cell(event.clientY - box.top, box.height) * size + cell(event.clientX - box.left, box.width);
  point();
};
$("view").onpointerleave = (event) => {
  if (event.pointerType !== "touch") pointer = null;
  point();
};
for (const input of [$("level"), ...modes]) input.oninput = draw;
$("search").oninput = search;

$("view").width = $("view").height = size * zoom;
$("glow").width = $("glow").height = size;
$("level").max = levels.length - 1;
$("level").value = Math.floor(levels.length / 2);
$("gallery").append(...buttons);
for (const id of ["gallery", "preview"]) $(id).classList.toggle("sharp", size <= 64);
search();
choose(0);
