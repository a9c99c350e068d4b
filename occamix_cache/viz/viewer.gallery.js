// The thumbnails.

const thumbnails = new Map(
  images.map((image) => {
    const { row, key, label } = image;
    const src = data.photos[row];
    const face = src ? element("img", { src, alt: "", loading: "lazy" }) : String(row);
    const title = `Row ${row}: ${key}\n${label}`;
    return [image, element("button", { title, ariaLabel: key, onclick: () => update({ row }) }, face)];
  }),
);

// Scrolls the gallery alone. `scrollIntoView` would move the page too.
function reveal(button) {
  const [box, own] = [$("gallery"), button].map((part) => part.getBoundingClientRect());
  const overhang = (start, end) => Math.min(0, own[start] - box[start] - 8) || Math.max(0, own[end] - box[end] + 8);
  $("gallery").scrollBy(overhang("left", "right"), overhang("top", "bottom"));
}

function showGallery() {
  const [found, current] = [matching(), currentImage()];
  const buttons = found.map((image) => thumbnails.get(image));
  const hadFocus = $("gallery").contains(document.activeElement);
  const listed = $("gallery").children;
  if (buttons.length !== listed.length || buttons.some((button, at) => button !== listed[at])) {
    $("gallery").replaceChildren(...buttons);
  }
  found.forEach((image, at) => {
    buttons[at].ariaCurrent = image === current;
    buttons[at].tabIndex = image === (current ?? found[0]) ? 0 : -1; // one tab stop; the arrows move within it
    if (state.fewest) buttons[at].dataset.count = image.counts[state.level];
    else delete buttons[at].dataset.count;
  });
  if (current) reveal(thumbnails.get(current));
  if (current && hadFocus) thumbnails.get(current).focus({ preventScroll: true });

  if ($("search").value !== state.search) $("search").value = state.search;
  $("fewest").ariaPressed = state.fewest;
  const all = `${images.length} image${images.length === 1 ? "" : "s"}`;
  $("matches").textContent = found.length < images.length ? `${found.length} of ${all}` : all;
}

$("gallery").classList.toggle("sharp", images.every(isSmall));
listeners.push(showGallery);
