// Keeps the page in step with its address: on loading, on a click on a link, and on Back and Forward.

// The position of the baseline whose panel is shown. The page is written with the leading one's.
let shownPanel = data.leading;

function draw(place) {
  const view = currentView();
  const comparison = comparisonOf(view);
  if (comparison.baseline) {
    showBaseline(comparison);
    drawBaselineNotice(view, comparison);
  }
  drawItems(view, comparison, place);
}

// On loading, and on Back and Forward. An address that was typed or pasted has no place yet.
function arrive() {
  const place = keptPlace();
  draw(place);
  if (place) returnTo(place);
  else if (addressAsksForItems()) jumpToItems();
}

// Only a run with several baselines has the chooser, and the templates in which the hidden panels wait.
function showBaseline({ position, baseline }) {
  if (position !== shownPanel) {
    const templates = document.querySelectorAll("template.panel");
    templates[shownPanel].content.append(...byId("panel").childNodes);
    byId("panel").append(templates[position].content);
    shownPanel = position;
  }
  baselineLinks().forEach((link, at) => link.setAttribute("aria-current", at === position));
  byId("items-baseline").textContent = visible(`vs ${baseline}`);
}

const baselineLinks = () => [...document.querySelectorAll("#baselines a")];

// The filters stay, so that the same items can be seen against each baseline. Pools and topics belong to one
// baseline's report, and the open item may not be listed against another, so those three go.
function chooseBaseline(position) {
  if (position === shownPanel) return;
  const { baseline } = data.comparisons[position];
  const { baseline: _baseline, pool: _pool, topic: _topic, item: _item, ...filters } = currentView();
  pushAddress(addressOf({ baseline, ...filters }));
  draw();
}

// An address that only chooses a baseline leaves the reader at the verdict.
function addressAsksForItems() {
  return Object.keys(currentView()).some((field) => field !== "baseline");
}

// Takes the reader and the keyboard to the item that the address names, or else to the list.
function jumpToItems() {
  const namedCard = byId("list").children[listed.entries.indexOf(listed.named)];
  const target = namedCard ?? byId("items");
  target.scrollIntoView();
  // The card's summary, or the list's heading.
  target.firstElementChild.focus({ preventScroll: true });
}

function follow(link) {
  if (link.hash !== location.hash) pushAddress(link.hash);
  draw();
  jumpToItems();
}

// A click anywhere on a line of results follows its link, unless the click ended a selection of text.
function clickedLink({ target }) {
  const link = target.closest("a");
  if (link || !getSelection().isCollapsed) return link;
  return target.closest(".forest tr")?.querySelector("a");
}

document.addEventListener("click", (event) => {
  const link = clickedLink(event);
  // With one of these keys, the browser opens the link in another tab or window.
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const position = baselineLinks().indexOf(link);
  if (position >= 0) chooseBaseline(position);
  else follow(link);
});

addEventListener("popstate", arrive);

setUpControls();
keepPlaceWhileReading();
arrive();
