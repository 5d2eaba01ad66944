// The reader's place in the page, which is kept with each entry of the browser's history.
// The address says which items are listed. The place says how far the reader had got among them:
//
//   drawn     how many cards there were
//   first     the row that was moved to the top of the list because an address named it, if any
//   open      by the row of each open card, the positions of the folds that were open in it
//   anchor    the row of the first card in sight and its distance from the top, unless the list was not reached
//   scrolled  the distance from the top of the page, for use where there is no anchor
//   focused   the row of the card that had the keyboard, if any

// Browsers refuse to rewrite their history many times a second.
const MILLISECONDS_OF_REST = 150;

const cards = () => [...byId("list").children];
const rowOf = (box) => Number(box.dataset.row);
const cardOf = (row) => cards().find((box) => rowOf(box) === row);
const foldsOf = (box) => [...box.querySelectorAll("details")];

function presentPlace() {
  const open = {};
  for (const box of cards()) {
    if (box.open) open[rowOf(box)] = foldsOf(box).flatMap((inner, position) => (inner.open ? [position] : []));
  }
  const isInTheList = byId("list").getBoundingClientRect().top < 0;
  const anchor = isInTheList && cards().find((box) => box.getBoundingClientRect().bottom > 0);
  const focused = document.activeElement?.closest(".item");
  return {
    drawn: cards().length,
    first: listed.movedToTop?.item.row,
    open,
    anchor: anchor && [rowOf(anchor), anchor.getBoundingClientRect().top],
    scrolled: scrollY,
    focused: focused && rowOf(focused),
  };
}

const keptPlace = () => history.state?.place;

function keepPlace() {
  history.replaceState({ place: presentPlace() }, "");
}

// `drawItems` has already drawn and opened the place's cards.
function returnTo({ open, anchor, scrolled, focused }) {
  for (const box of cards()) {
    foldsOf(box).forEach((inner, position) => (inner.open = open[rowOf(box)].includes(position)));
  }
  cardOf(focused)?.firstChild.focus({ preventScroll: true });
  const anchorCard = anchor && cardOf(anchor[0]);
  if (anchorCard) scrollBy(0, anchorCard.getBoundingClientRect().top - anchor[1]);
  else scrollTo(0, scrolled);
}

// Our own links keep the place as they leave it. This covers leaving by Back, Forward, a reload or the address bar.
function keepPlaceWhileReading() {
  // The browser would restore a distance from the top, in a list that has been drawn anew.
  history.scrollRestoration = "manual";
  let timer;
  const keepAfterARest = () => {
    clearTimeout(timer);
    timer = setTimeout(keepPlace, MILLISECONDS_OF_REST);
  };
  addEventListener("scroll", keepAfterARest);
  addEventListener("click", keepAfterARest);
}
