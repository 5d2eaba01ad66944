"""`modeleval review`, which collects labels from raters.

1. `command` works out what is to be labelled, and reports on the labels afterwards.
2. `cards` makes one *card* for each question to a rater, and turns an answer into a label.
3. `answers` stores each answer as it comes, unless that would overwrite a label unseen.
4. `server` serves the cards to `page.html`, `page.js` and `page.css`, at the `addresses` that it had before.

With `--import` there is no page: `importing` takes the labels from a table.
"""
