"use strict";
// Showing texts from models and data files, which reach the page as text nodes only, and marking words in them.

// Control characters other than a line break or a tab, halves of surrogate pairs, and characters that change
// the direction of the text around them or break its lines.
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cs}\p{Bidi_Control}\u2028\u2029\ufeff]/gu;
// A run of characters with no space in it. In scripts that have no spaces, each character is a word.
const WORD = /([\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}]|[^\s\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Thai}]+)/u;
// A phrase in double quotes, or else a word.
const SEARCH_TERM = /"([^"]+)"|\S+/g;
const SPECIAL_IN_A_PATTERN = /[\\^$.*+?()[\]{}|]/g;
// Comparing two texts takes time and memory for every pair of their words.
const MOST_WORD_PAIRS = 20e6;

const byId = (id) => document.getElementById(id);

// Splitting by a pattern that has one group puts the matches at the odd positions.
const isMatchAt = (position) => position % 2 === 1;

// The text, with what could not be seen spelt out as \uXXXX.
function visible(text) {
  return text.replace(UNSEEN, (character) => "\\u" + character.charCodeAt(0).toString(16).padStart(4, "0"));
}

// A child is a text, a node, or a list of these. One that is false, null or empty is skipped.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  for (const child of children.flat()) {
    if (child) node.append(typeof child === "string" ? visible(child) : child);
  }
  return node;
}

// A pattern for each word or phrase that is searched for.
function patternsOf(query) {
  return [...query.matchAll(SEARCH_TERM)].map(([word, phrase]) => {
    const term = phrase ?? word;
    return new RegExp(term.replace(SPECIAL_IN_A_PATTERN, "\\$&"), "iu");
  });
}

// The start and the end of each match of the patterns, in a text that is already `visible`.
function hitsIn(text, patterns) {
  if (!patterns.length) return [];
  const anyPattern = new RegExp(patterns.map((pattern) => pattern.source).join("|"), "giu");
  return [...text.matchAll(anyPattern)].map((match) => [match.index, match.index + match[0].length]);
}

// For each of two lists of words, the positions of those in their longest common subsequence.
function sharedWords(one, other) {
  // longest[i][j] is the length of that subsequence for one.slice(i) and other.slice(j).
  const longest = Array.from({ length: one.length + 1 }, () => new Uint16Array(other.length + 1));
  for (let i = one.length - 1; i >= 0; i--) {
    for (let j = other.length - 1; j >= 0; j--) {
      if (one[i] === other[j]) longest[i][j] = longest[i + 1][j + 1] + 1;
      else longest[i][j] = Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }

  const inOne = new Set();
  const inOther = new Set();
  let i = 0;
  let j = 0;
  while (i < one.length && j < other.length) {
    if (one[i] === other[j]) {
      inOne.add(i++);
      inOther.add(j++);
    } else if (longest[i + 1][j] >= longest[i][j + 1]) {
      i++;
    } else {
      j++;
    }
  }
  return [inOne, inOther];
}

// The start and the end of each run of words that only this text has. Its `pieces` are spaces and words in turn.
// `shared` has the positions, among the words, of those that the other text has too.
function differingRanges(pieces, shared) {
  const ranges = [];
  let start = 0;
  let followsAnother = false;
  pieces.forEach((piece, position) => {
    const end = start + piece.length;
    if (isMatchAt(position)) {
      const differs = !shared.has((position - 1) / 2);
      if (differs && followsAnother) ranges.at(-1)[1] = end;
      else if (differs) ranges.push([start, end]);
      followsAnother = differs;
    }
    start = end;
  });
  return ranges;
}

// The ranges that differ in each of two texts, once they are `visible`. Null if they are too long to compare.
function differences(oneText, otherText) {
  const onePieces = visible(oneText).split(WORD);
  const otherPieces = visible(otherText).split(WORD);
  const oneWords = onePieces.filter((_, position) => isMatchAt(position));
  const otherWords = otherPieces.filter((_, position) => isMatchAt(position));
  if (oneWords.length * otherWords.length > MOST_WORD_PAIRS) return null;
  const [inOne, inOther] = sharedWords(oneWords, otherWords);
  return [differingRanges(onePieces, inOne), differingRanges(otherPieces, inOther)];
}
