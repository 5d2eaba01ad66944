// The page's address holds the whole view, so that it can be reloaded, shared and undone with Back.
// Controls and links only change the address, and the page is then drawn from it. Every field is optional:
//
//   baseline          which of several; by default the leading one
//   kind              one of `kinds`, or "all"
//   suite, metric     only this metric's findings count
//   slice, category   only the items in this category or, with `slice`, with this value of that column
//   pool              "lost" and "won" are as the whole run's pool of this number counts them
//   cause             only the lost or wrong replies with this cause
//   topic             only the items that a filter of `modeleval show` picks: "word=percent", "where=language=de"
//   q                 the search
//   item              the item that is open: "suite::id", perhaps followed by " trial N"

function currentView() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

// Fields that are null or empty are left out.
function encodedFields(view) {
  return String(new URLSearchParams(Object.entries(view).filter(([, value]) => value)));
}

const addressOf = (view) => `#${encodedFields(view)}`;

// Whether a field of the view names this text. An address cannot hold half a surrogate pair.
function isNamedBy(text, field = "") {
  return text.toWellFormed() === field;
}

// An entry of the browser's history also holds the reader's place in its view, which place.js describes.
function pushAddress(address) {
  keepPlace();
  history.pushState({}, "", address);
}

const replaceAddress = (address) => history.replaceState({}, "", address);

function comparisonOf(view) {
  const named = data.comparisons.findIndex(({ baseline }) => baseline && isNamedBy(baseline, view.baseline));
  return comparisonAt(named >= 0 ? named : data.leading);
}
