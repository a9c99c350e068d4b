// What the page holds, and how one image is decoded for drawing.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const { images, levels, model } = data;
const imageAt = new Map(images.map((image) => [image.row, image]));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A map is a zlib stream of little-endian labels.
async function decodeMap(image, level) {
  const bytes = Uint8Array.from(atob(image.maps[level]), (char) => char.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  const { width, height } = image;
  const Labels = data.labelBytes === 1 ? Uint8Array : Uint16Array;
  return { width, height, labels: new Labels(buffer) };
}

async function decodePicture(src) {
  if (!src) return null;
  const picture = element("img", { src });
  await picture.decode();
  return picture;
}

// Everything that is drawn for one image at one level and one top_n.
async function loadScene(image, level, topN) {
  const { preview } = image;
  const [map, photo, heat, partner] = await Promise.all([
    decodeMap(image, level),
    ...[data.photos[image.row], preview?.heat, data.photos[preview?.partner.row]].map(decodePicture),
  ]);
  const areas = Array(image.counts[level] + 1).fill(0);
  for (const label of map.labels) areas[label]++;
  const cells = new Set(preview?.cells.slice(0, topN));
  const chosen = new Set(preview?.choices[level].slice(0, topN));
  return { map, areas, photo, heat, partner, cells, chosen };
}
