"""Pages that are one file each and work offline: `report.html`, and the parts that history's page shares.

Python lays out all but the list of items. Start with `report`, which fills the template `report.html` from:

- `forest`: the table of results, with each change drawn as a bar. `key` explains its marks and words.
- `charts`: calibration and token budgets. `plots` has the scales and shapes of every drawing.
- `moved_texts`: scored texts, with their tokens shaded by how far they moved.
- `links`: the addresses that lead from a gate or a row to its items.
- `item_data`: every item, as JSON in the page. `cause_data` adds their causes and topics, if a gate failed.

A run may have 100,000 items, so the browser draws them, a few at a time. `page` puts the styles and these
scripts into the file:

- `texts.js`: shows text safely, and finds search terms and differing words.
- `folds.js`: draws a text with those marked, and folds the middle of a long one.
- `item_data.js`: reads what `item_data` wrote.
- `address.js`: the view, as the page's address holds it.
- `cards.js`: draws one item.
- `causes.js`: the filters by cause and topic.
- `notices.js`: says where the list is not what was asked for.
- `items.js`: filters the items, and draws the list and its controls.
- `place.js`: keeps the reader's place, for Back.
- `navigation.js`: links, the choice of baseline, and Back. It starts the page.
"""
