"use strict";
// Draws the charts and the pictures. Users' names only ever become text nodes, never markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const CARDS_AT_A_TIME = 12, ROWS_AT_A_TIME = 200, MOST_CAPTIONS = 100;
const PIXELS_PER_CAPTION = 20000;  // of a picture's area, so that captions never bury it

const percent = (value) => `${(100 * value).toFixed(1)}%`;
const grouped = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const inWords = (kind) => ({ repeated: "written twice", empty: "no area" })[kind] ?? kind.replace("_", " ");
const sum = (values) => values.reduce((total, value) => total + value, 0);
const alphabetically = new Intl.Collator("en", { numeric: true }).compare;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** A user's name, kept from reordering the text round it if it runs from right to left. */
const isolated = (text) => element("bdi", {}, text);
const tag = (kind, text) => element("span", { className: `tag ${kind}` }, element("i"), text);
const note = (text) => element("span", { className: "note" }, text);

function fillClassMenu(menu, classIds) {
  const sorted = [...new Set(classIds)].sort((a, b) => alphabetically(data.names[a], data.names[b]));
  for (const id of sorted) menu.add(new Option(data.names[id], id));
}

// The charts

/** Draws axes from 0 to 1 into `svg`, and returns functions that draw in their units. */
function axes(svg, xTitle) {
  const { width, height } = svg.getBoundingClientRect();
  const left = 34, right = width - 12, top = 20, bottom = height - 38;
  const x = (value) => left + value * (right - left);
  const y = (value) => bottom - value * (bottom - top);
  function add(name, attributes, text = "") {
    const node = document.createElementNS(svg.namespaceURI, name);
    for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
    node.textContent = text;
    svg.append(node);
  }
  const text = (words, x, y, anchor = "middle") => add("text", { x, y, "text-anchor": anchor }, words);
  const step = ([a, b], i) => `${i ? "L" : "M"}${x(a)} ${y(b)}`;
  const line = (points, style) => add("path", { class: style, d: points.map(step).join("") });

  svg.replaceChildren();
  for (const tick of [0, 0.2, 0.4, 0.6, 0.8, 1]) {
    line([[0, tick], [1, tick]], "grid");
    text(tick, left - 6, y(tick) + 4, "end");
    text(tick, x(tick), bottom + 16);
  }
  text(xTitle, x(0.5), bottom + 33);
  return {
    line,
    dot: ([a, b], style) => add("circle", { class: style, cx: x(a), cy: y(b), r: 4 }),
    heading: (words, at) => text(words, x(at), top - 7),
    valueAt: (offset) => (offset - left) / (right - left),
  };
}

function setUpCharts() {
  const menu = byId("curve-class"), slider = byId("curve-threshold"), chart = byId("threshold-chart");
  const curve = () => data.curves[menu.value] ?? data.overall;
  let byThreshold;

  function draw() {
    const { best, precision, recall, f1 } = curve(), at = slider.valueAsNumber;
    const threshold = data.thresholds[at];
    // Past the last true detection, precision would only show a misleading drop to 0.
    const reached = (points) => points.filter((_, i) => recall[i] > 0);
    byThreshold = axes(chart, "threshold");
    if (best) {
      byThreshold.line([[best, 0], [best, 1]], "marker");
      byThreshold.heading(`best ${best.toFixed(2)}`, Math.min(best, 0.95));
    }
    byThreshold.line([[threshold, 0], [threshold, 1]], "cursor");
    const readout = [element("b", {}, threshold.toFixed(2))];
    for (const [name, values] of [["precision", precision], ["recall", recall], ["F1", f1]]) {
      const points = values.map((value, i) => [data.thresholds[i], value]);
      const drawn = name === "precision" ? reached(points) : points;
      byThreshold.line(drawn, name);
      if (drawn[at]) byThreshold.dot(drawn[at], name);
      const value = drawn[at] ? percent(values[at]) : "–";
      readout.push(" ", element("b", { className: name }, `${name} ${value}`));
    }
    byId("curve-values").replaceChildren(...readout);

    const byRecall = axes(byId("recall-chart"), "recall");
    const points = reached(recall.map((value, i) => [value, precision[i]]));
    byRecall.heading("precision", 0.5);
    byRecall.line(points, "precision");
    if (points[at]) byRecall.dot(points[at], "F1");
  }
  function moveTo(threshold) {
    const distances = data.thresholds.map((one) => Math.abs(one - threshold));
    slider.value = distances.indexOf(Math.min(...distances));
    draw();
  }
  const showBest = () => moveTo(curve().best ?? data.thresh);

  fillClassMenu(menu, Object.keys(data.curves));
  menu.onchange = showBest;
  slider.oninput = draw;
  chart.onclick = (event) =>
    moveTo(byThreshold.valueAt(event.clientX - chart.getBoundingClientRect().left));
  addEventListener("resize", draw);
  showBest();
}

// The table of classes

function setUpSorting(table) {
  const headings = [...table.tHead.rows[1].cells], body = table.tBodies[0];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const current = heading.getAttribute("aria-sort");
    const sign = (current ? current === "descending" : column === 0) ? 1 : -1;
    for (const other of headings) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    function compare(first, second) {
      const cells = [first.cells[column], second.cells[column]];
      if (!column) return sign * alphabetically(...cells.map((cell) => cell.textContent));
      // A cell without a figure holds -1, and goes last in both directions.
      const [a, b] = cells.map((cell) => Number(cell.dataset.value));
      return (a === -1) - (b === -1) || sign * (a - b);
    }
    for (const row of [...body.rows].sort(compare)) body.append(row);
    table.parentElement.scrollTop = 0;
  }));
}

// Pictures with boxes

/** Each box has `corners` as fractions, CSS classes in `style`, a `title` and perhaps a `caption`. */
function pictureWithBoxes(picture, boxes, file) {
  const node = element("div", { className: "picture" }, element("img", { src: picture.src, alt: file }));
  node.style.setProperty("--aspect", picture.width / picture.height);
  // Small boxes go on top, where the pointer can reach them.
  const area = ({ corners: [left, top, right, bottom] }) => (right - left) * (bottom - top);
  const largestFirst = [...boxes].sort((a, b) => area(b) - area(a));
  for (const { corners, style, title } of largestFirst) {
    const [left, top, right, bottom] = corners.map((value) => 100 * value);
    const box = node.appendChild(element("div", { className: `box ${style}`, title }));
    box.style.cssText = `left:${left}%;top:${top}%;width:${right - left}%;height:${bottom - top}%`;
  }
  node.captions = largestFirst.filter((box) => box.caption).slice(0, MOST_CAPTIONS)
    .map(({ corners, style, caption }) =>
    ({ corners, span: node.appendChild(element("span", { className: `caption ${style}` }, caption)) }));
  captionPlacer.observe(node);
  return node;
}

/** Puts each caption above or below its box, and hides it if it would cover an earlier one. */
const captionPlacer = new ResizeObserver((changes) => {
  // All are measured before any is moved, so that the browser lays the page out only once.
  const measured = (one) => ({ ...one, width: one.span.offsetWidth, height: one.span.offsetHeight });
  const pictures = changes.map(({ target, contentRect }) => [contentRect, target.captions.map(measured)]);
  for (const [frame, captions] of pictures) {
    const taken = [], most = Math.max(2, frame.width * frame.height / PIXELS_PER_CAPTION);
    for (const { corners: [left, top, , bottom], span, width, height } of captions) {
      const x = Math.max(0, Math.min(left * frame.width, frame.width - width));
      const isFree = (y) => taken.length < most && !taken.some((one) =>
        x < one.x + one.width && one.x < x + width && Math.abs(y - one.y) < height);
      const y = [top * frame.height - height, bottom * frame.height]
        .map((y) => Math.max(0, Math.min(y, frame.height - height))).find(isFree);
      span.style.cssText = y === undefined ? "visibility:hidden" : `left:${x}px;top:${y}px`;
      if (y !== undefined) taken.push({ x, y, width });
    }
  }
});

/** A box with the wrong class belongs both to the labelled class and to the detected one. */
const isOfClass = ({ classId }, ...classes) => classId === null || classes.includes(classId);

/** How many of an image's errors, or of a suspect's one, a filter keeps. */
function countOf(entry, filter) {
  return sum(entry.counts.map(([kind, labelled, detected, count]) =>
    (!filter.kind || kind === filter.kind) && isOfClass(filter, labelled, detected) ? count : 0));
}

// Worst images

function imageBoxes({ truths, detections }, filter) {
  const boxes = [];
  function add(row, isTruth, classes, text, more = "") {
    const kind = data.outcomes[row[5]];
    if (!isOfClass(filter, ...classes)) return;
    if (filter.kind && kind !== filter.kind && kind !== "correct") return;
    const isError = isTruth ? kind === "missed" : kind !== "correct";
    boxes.push({
      corners: row.slice(0, 4),
      style: `${kind} ${isTruth ? "truth" : ""} ${isError ? "" : "quiet"}`,
      title: `${inWords(kind)}: ${text}${more}`,
      caption: isError && text,
    });
  }
  for (const row of detections) {
    const [classId, kind, score, labelled] = row.slice(4);
    const text = `${data.names[classId]} ${score.toFixed(2)}`;
    if (data.outcomes[kind] !== "wrong_class") add(row, false, [classId], text);
    else add(row, false, [labelled, classId], `${data.names[labelled]} → ${text}`);
  }
  for (const row of truths) {
    const [classId, , score] = row.slice(4);
    add(row, true, [classId], data.names[classId], score ? ` (truth, found at ${score.toFixed(2)})` : " (truth)");
  }
  return boxes;
}

/** Such as "found 2 of 3, 1 false detection", among the classes that the filter keeps. */
function tallyOf(image, filter) {
  const kept = Object.entries(image.tallies).filter(([id]) => isOfClass(filter, Number(id)));
  const [truths, found, wrong] = [0, 1, 2].map((column) => sum(kept.map(([, counts]) => counts[column])));
  return `${truths ? `found ${grouped(found)} of ${grouped(truths)}` : "no truths"}, ${counted(wrong, "false detection")}`;
}

const imageView = {
  noun: "image",
  picture: (image, filter) => pictureWithBoxes(image.picture, imageBoxes(image.picture, filter), image.file),
  details: (image, filter) => [
    ...(filter.kind ? [filter.kind] : data.outcomes).flatMap((kind) => {
      const count = countOf(image, { ...filter, kind });
      return count ? [tag(kind, `${inWords(kind)} ${grouped(count)}`)] : [];
    }),
    note(image.unreadable ? "unreadable" : tallyOf(image, filter)),
  ],
};

// Suspected label mistakes

function suspectBoxes({ picture, counts: [[kind, labelled, detected]], score }) {
  const boxes = picture.others.map((row) =>
    ({ corners: row.slice(0, 4), style: "other truth quiet", title: `label: ${data.names[row[4]]}` }));
  const add = (corners, style, caption) => boxes.push({ corners, style, caption, title: caption });
  const hasLabel = kind !== "missing";
  if (score) add(picture.detection, hasLabel ? "correct" : kind, `${data.names[detected]} ${score.toFixed(2)}`);
  if (hasLabel) add(picture.label, `${kind} truth`, `label: ${data.names[labelled]}`);
  return boxes;
}

/** Says which line of which label file to add, remove or replace. */
function instruction({ edit, hasFile }) {
  const code = (text) => element("code", { dir: "ltr" }, text);
  const line = edit.line ? ` line ${edit.line} of ` : " this line of ";
  const place = edit.action === "add" ? ` this line to ${hasFile ? "" : "a new file, "}` : line;
  return element("div", { className: "edit" },
    element("b", {}, edit.action), place, isolated(edit.file),
    ...(edit.old ? [code(edit.old)] : []),
    ...(edit.old && edit.new ? ["with"] : []),
    ...(edit.new ? [code(edit.new)] : []));
}

const suspectView = {
  noun: "suspect",
  picture(suspect) {
    const node = pictureWithBoxes(suspect.picture, suspectBoxes(suspect), suspect.file);
    node.classList.add("close-up");
    return node;
  },
  details(suspect) {
    const [[kind, labelled, detected]] = suspect.counts;
    // A repeated label and one without an area are facts, which have no suspicion to weigh.
    const remedy = { repeated: "remove one", empty: "remove it" }[kind];
    return [
      tag(kind, remedy ? `${inWords(kind)}; ${remedy}` : inWords(kind)),
      isolated(data.names[labelled]),
      ...(labelled === detected ? [] : [" → ", isolated(data.names[detected])]),
      ...(remedy ? [] : [note(` · suspicion ${suspect.suspicion.toFixed(2)}`)]),
      instruction(suspect),
    ];
  },
};

// The two galleries

/** Appends `items` to `parent` a few at a time, and returns the button that adds the next. */
function paged(parent, items, step, render) {
  let shown = 0;
  const more = element("button", { className: "more" });
  function showNext() {
    const added = items.slice(shown, shown + step).map((item, i) => render(item, shown + i));
    parent.append(...added);
    shown += step;
    more.textContent = `Show more (${grouped(items.length - shown)} left)`;
    more.style.display = shown < items.length ? "" : "none";
    return added[0];
  }
  more.onclick = () => {
    // The button comes after what it adds, so Tab would otherwise skip all of that.
    const first = showNext();
    (first.querySelector("button") ?? Object.assign(first, { tabIndex: -1 })).focus();
  };
  showNext();
  return more;
}

/** Shows one of `count` figures large, with buttons and arrow keys that lead to the others. */
function enlarge(position, count, figureAt) {
  const viewer = byId("viewer"), previous = byId("viewer-previous"), next = byId("viewer-next");
  byId("viewer-content").replaceChildren(figureAt(position));
  previous.onclick = () => enlarge((position + count - 1) % count, count, figureAt);
  next.onclick = () => enlarge((position + 1) % count, count, figureAt);
  viewer.onkeydown = (event) => {
    // On a picture that scrolls, the arrows scroll it.
    if (!event.target.matches(".stage")) ({ ArrowLeft: previous, ArrowRight: next })[event.key]?.click();
  };
  viewer.onclick = (event) => { if (event.target === viewer) viewer.close(); };
  if (!viewer.open) viewer.showModal();
  const stage = viewer.querySelector(".stage");
  stage.scrollTo((stage.scrollWidth - stage.clientWidth) / 2, (stage.scrollHeight - stage.clientHeight) / 2);
}

function cards(items, view, filter) {
  function figure({ entry, rank }, stage) {
    stage.append(view.picture(entry, filter));
    const name = element("div", {}, element("b", {}, `${grouped(rank)}. `), isolated(entry.file));
    return element("figure", {}, stage, element("figcaption", {}, name, ...view.details(entry, filter)));
  }
  const large = (position) => figure(items[position], element("div", { className: "stage" }));
  function card(item, position) {
    const stage = element("button", { className: "stage" });
    stage.onclick = () => {
      byId("viewer").style.setProperty("--card", `${stage.offsetWidth}px`);
      enlarge(position, items.length, large);
    };
    return figure(item, stage);
  }
  const grid = element("div", { className: "cards" });
  return [grid, paged(grid, items, CARDS_AT_A_TIME, card)];
}

function rows(items, view, filter) {
  if (!items.length) return [];
  const body = element("tbody");
  const more = paged(body, items, ROWS_AT_A_TIME, ({ entry, rank }) => element("tr", {},
    element("td", {}, grouped(rank)),
    element("td", {}, isolated(entry.file)),
    element("td", {}, ...view.details(entry, filter))));
  return [element("details", { open: items[0].rank <= CARDS_AT_A_TIME },
    element("summary", {}, `${grouped(items.length)} without a picture`),
    element("div", { className: "scrolls" }, element("table", { className: "list" }, body), more))];
}

/**
 * A list with filters by kind and by class. Each entry has `counts`: rows of kind, labelled class,
 * detected class and count. Returns the function that sets the filters, in which "" stands for all.
 */
function gallery(id, entries, view) {
  const menu = byId(`${id}-class`), buttons = [...byId(`${id}-kinds`).children];
  let filter;

  function show(kind, classValue) {
    // A link in the table of classes may name one that has no errors.
    if (![...menu.options].some((option) => option.value === classValue)) fillClassMenu(menu, [classValue]);
    menu.value = classValue;
    filter = { kind, classId: classValue === "" ? null : Number(classValue) };
    for (const button of buttons) {
      const own = { ...filter, kind: button.dataset.kind };
      button.setAttribute("aria-pressed", own.kind === kind);
      button.lastChild.textContent = grouped(sum(entries.map((entry) => countOf(entry, own))));
    }
    const ranked = entries.map((entry) => ({ entry, count: countOf(entry, filter) }))
      .filter(({ count }) => count).sort((a, b) => b.count - a.count)
      .map(({ entry }, i) => ({ entry, rank: i + 1 }));
    const pictured = ranked.filter(({ entry }) => entry.picture);
    let total = counted(ranked.length, view.noun);
    if (pictured.length < ranked.length) total += `, ${pictured.length} with a picture; see the list below for the rest`;
    byId(`${id}-results`).replaceChildren(
      element("p", { className: "note" }, total),
      ...cards(pictured, view, filter),
      ...rows(ranked.filter(({ entry }) => !entry.picture), view, filter),
    );
  }

  fillClassMenu(menu, entries.flatMap((entry) => entry.counts.flatMap((row) => row.slice(1, 3))));
  menu.onchange = () => show(filter.kind, menu.value);
  for (const button of buttons) button.onclick = () => show(button.dataset.kind, menu.value);
  show("", "");
  return show;
}

setUpCharts();
setUpSorting(byId("class-table"));
// A browser does not scroll to what is partly in view, as it is when the first column covers it.
byId("class-table").addEventListener("focusin", ({ target }) => {
  if (target.matches(":focus-visible")) target.scrollIntoView({ block: "nearest", inline: "nearest" });
});
const showImages = gallery("images", data.images, imageView);
gallery("suspects", data.suspects, suspectView);
for (const link of document.querySelectorAll("a[data-kind], a[data-class]")) {
  link.onclick = () => { showImages(link.dataset.kind ?? "", link.dataset.class ?? ""); };
}
for (const what of ["correct", "captions"]) {
  const box = byId(`show-${what}`);
  box.onchange = () => document.body.classList.toggle(`hide-${what}`, !box.checked);
}
