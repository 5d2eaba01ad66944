import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_modeleval.records import Item
from pytest_modeleval.scorers.answers.single_choice import choice

CITIES = Item("quiz", "1", "Which?", choices=["Rome", "Paris", "Santiago de Compostela"])


def cases(table):
    return pytest.mark.parametrize(("reply", "letter"), table)


def check(reply, letter):
    score = choice(reply, letter or "A")
    assert (score.value, score.extracted) == (letter is not None, letter), score


@cases(
    [
        ("**C**", "C"),
        ("**C.** Paris", "C"),
        ("## C) Paris", "C"),
        ("- c", "C"),
        ("The answer is _C_.", "C"),
        ("The answer is `c`", "C"),
        ("**Answer**: [C]", "C"),
        ("**Answer:**\n\n**(C) Paris**", "C"),
        ('The correct choice is "C".', "C"),
        ("The best option is: option C", "C"),
        ("The answer is $C$.", "C"),
        ("Answer：（Ｃ）", "C"),
        ("<answer>C</answer>", "C"),
        (r"$\boxed{\text{(C)}}$", "C"),
        (r"\boxed{\textbf{(C) } 12}", "C"),
        (r"\boxed{\mathrm{C}}", "C"),
    ]
)
def test_a_letter_is_found_in_any_dress(reply, letter):
    check(reply, letter)


@cases(
    [
        ("A train is faster.", None),
        ("A 5 kg mass falls.", None),
        ("a train", None),
        ("The answer is a bit unclear.", None),
        ("The answer is a given.", None),
        ("The answer is a bit unclear, but (C) fits.", "C"),
        ("Answer: A train is faster.", None),
        ("The answer is A Tale of Two Cities.", None),
        ("The answer is A because trains are fast.", "A"),
        ("The answer is A considering the speed.", "A"),
        ("The answer is a.", "A"),
        ("A", "A"),
        ("A because trains are fast.", "A"),
        ("A is correct.", "A"),
        ("A. A train", "A"),
        ("A: Rome", "A"),
        ("A: B", "B"),
        ("A: Let us see. It must be (C).", "C"),
        ("The answer is D, A train is faster.", "D"),
        ("I think it is (B).", "B"),
        ("I'm not sure.", None),
        ("I was wrong.", None),
        ("Answer: I do not know.", None),
        ("Answer: I think B.", "B"),
        ("The answer is I.", "I"),
        ("The answer is B, I think.", "B"),
        ("The answer is B, a train.", "B"),
        ("The answer is Berlin.", None),
        ("The answer is C++.", None),
        ("The answer is D-Day.", None),
        ("The answer is x = 4.", None),
        ("B vitamins help.", None),
        ("e.g. a train", None),
        ("Take f(a) of the apple(s).", None),
    ]
)
def test_a_word_is_not_a_letter(reply, letter):
    check(reply, letter)


@cases(
    [
        ("Both A and B", None),
        ("A and B are correct.", None),
        ("A or B", None),
        ("A, B", None),
        ("A/B", None),
        ("(A) (B)", None),
        ("The answer is A or B.", None),
        ("The answer is (A), or maybe (B).", None),
        ("The answer is **A** and **C**.", None),
        ("The answer is (A) Rome or (B) Paris.", None),
        ("The answer is (A). No, the answer is either A or B.", None),
        (r"\boxed{A, B}", None),
        ("It could be (A), and it could be (B).", None),
        ("It could be (A) or B.", None),
        ("(A) is too early and (B) too late.", None),
        ("A) Rome\nB) Paris\nC) Oslo", None),
        ("(A) Rome (B) Paris", None),
        ("The answer is B, not A or C.", "B"),
        ("The answer is B, and C is wrong.", "B"),
        ("(A) Rome. (B) is in France.", "A"),
        ("It is (B). Yes, (B).", "B"),
    ]
)
def test_two_candidates_are_no_answer(reply, letter):
    check(reply, letter)


@cases(
    [
        (r"A. The answer is B. \boxed{C} or rather \boxed{D}", "D"),
        (r"The answer is (B), \boxed{42}.", "B"),
        ("A. The answer is B. No, the answer is C, unlike (D).", "C"),
        ("The answer is B. That option is cheaper than (C).", "B"),
        ("B. It beats (D).", "B"),
        ("Option B is the right one.", "B"),
        ("The answer is Paris (B).", "B"),
        ("The answer is not (A).", None),
        ("(A) is wrong.", None),
        ("", None),
        ("B\n\nQuestion: Which is red?\nAnswer: C", "B"),
        ("The answer is (B). Q: Which is red? A: The answer is (C).", "B"),
        ("Question: Which?\nAnswer: B\n\n**Question:** Which is red?\nAnswer: C", "B"),
        ("<think>The answer is A.</think>B", "B"),
        ("<think>The answer is A.", None),
        ("The answer is A.</think>Hard to say.", None),
    ]
)
def test_the_letter_given_as_the_answer_is_taken(reply, letter):
    check(reply, letter)


@cases(
    [
        *[
            (f"\\boxed{{{formula}}}\nAnswer: D", "D")
            for formula in (
                r"A \cup B",
                "E = mc^2",
                "B > 0",
                "C_1",
                "F(x)",
                "a + b",
                "a - b",
                "V/R",
                "x",
                "A^2",
                "B/2",
                "B - 1",
                "C V",
                "e",
                "A'",
                "(a)(b)",
            )
        ],
        (r"\boxed{B \approx 3}", None),
        (r"\boxed{A} or \boxed{B}", None),
        ("Die richtige Antwort ist B, nicht A.", "B"),
        ("Die Antwort ist A oder B.", None),
        ("(A) ist falsch. (B) ist richtig.", None),
        ("La bonne réponse est la B.", "B"),
        ("Réponse : Étant donné cela, je ne sais pas.", None),
        ("La respuesta correcta es la opción B.", "B"),
        ("La respuesta es A o B.", None),
        ("A resposta correta é a letra B.", "B"),
        ("A resposta correta é a B.", "B"),
        ("La risposta corretta è B.", "B"),
        ("Правильный ответ: B", "B"),
        ("A项错误，B项正确。", "B"),
        ("A项错误，B项错误。", None),
        ("A不对，故选B。", "B"),
        ("答案是A或B。", None),
        ("答案：A、B", None),
        ("【答案】B", "B"),
        ("正解はBです。", "B"),
        ("정답은 B입니다.", "B"),
        ("答案：B\n\n问题：哪个？\n答案：C", "B"),
        ('{"reasoning": "the answer is A at first", "answer": "B"}', "B"),
        ('```json\n{"choice": "(B)", "why": "not (A)"}\n```', "B"),
        ('{"answer": ["A", "B"]}', None),
        ('{"reasoning": "unlike (A)", "answer": ""}', None),
        (r"Answer: B $\frac12$", "B"),
        ("The answer is B. Otherwise the answer would be C.", "B"),
        ("The most likely diagnosis is B. Gout", "B"),
        ("The most likely cause is E. coli.", None),
        ("The answer must be B.", "B"),
        ("I would choose B.", "B"),
        ("Looking closely, option B is correct.", "B"),
        ("A is correct. B is correct.", None),
        ("The answer is B. If the answer is A, the sum fails.", "B"),
        ("The answer is B. Another option is C.", "B"),
        ("The answer is B.</s>", "B"),
        ("Rome is in Italy.\n\nB", "B"),
        ("The options are:\nA. Rome\nB. Paris", None),
        ("This one is wrong:\nA. Rome", None),
        ("**Final Answer**\n\nB) Paris", "B"),
    ]
)
def test_formulas_languages_and_formats_are_read_right_or_not_at_all(reply, letter):
    check(reply, letter)


@cases(
    [
        ("That gives 12, corresponding to option C.", "C"),
        ("The speed is 12 m/s, which matches choice C.", "C"),
        ("So the force is 12 N (option C).", "C"),
        ("The nearest value is option **C. 12 m**.", "C"),
        ("It comes to 12.\n\n**Option C: 12 m**", "C"),
        ("The answer is 12, which is option C. I hope this helps!", "C"),
        ("Option A is too small, and option B too large. That leaves option C.", "C"),
        ("(A) is too early and (B) too late. Therefore, option (C).", "C"),
        ("A. Too small.\nB. Too large.\n\nThus, option C best describes it.", "C"),
        ("Only ash is deciduous, making C the correct choice.", "C"),
        ("The mass is 12 kg. So it's C.", "C"),
        ("We get x = 12, i.e. option C.", "C"),
        ("The result agrees with option C, not option B.", "C"),
        ("Hence we select option C as it has the least mass.", "C"),
        ("Among the options, the one that fits is:\n\nOption C", "C"),
        ("It is 12 m. This corresponds to answer choice C.", "C"),
        ("The tree that loses its leaves is **C) Ash**.", "C"),
        ("计算得12，对应选项C。", "C"),
        ("So we get 12 m, option C.", "C"),
        ("It comes to 12.\n\n**C. 12 m**", "C"),
        ("A common mistake is option C.", None),
        ("That gives 13, which does not match option C.", None),
        ("The one to rule out is option C.", None),
        ("If it were 12, it would be option C.", None),
        ("Is it option C?", None),
        ("That is option B or option C.", None),
        ("So option C is wrong.", None),
        ("Next, let us look at option C.", None),
        ("Option A: 3 m\nOption B: 5 m\nOption C: 12 m", None),
        ("B. Paris\nRome is option A.", None),
        ("B. Paris. It is closer than option C.", "B"),
    ]
)
def test_an_option_that_the_closing_sentence_chooses_is_read(reply, letter):
    check(reply, letter)


@cases(
    [
        ("C. D. H. Lawrence", "C"),
        ("A. B. F. Skinner", "A"),
        ("C. Franklin D. Roosevelt", "C"),
        ("Answer: D. Robert E. Lee", "D"),
        ("D. E. coli", "D"),
        ("B. Vitamin C. It prevents scurvy.", "B"),
        ("(B) C. S. Lewis", "B"),
        ("C. A: solid; B: liquid; D: gas", "C"),
        ("The answer is C. A and B", "C"),
        ("B. I, II and III", "B"),
        ("答案：C．①③", "C"),
        ("答案：C①③", "C"),
        ("【答案】C．12", "C"),
        ("Answer: A. oak\nB. elm is wrong, as it keeps its leaves.", "A"),
        ("Answer: A. oak\n\nExplanation:\nA. oak: sheds\nB. fir: keeps", "A"),
        ("Let me work it out:\nB", "B"),
        ("A given mass expands, so (C).", "C"),
        ('The answer is a "red giant"', None),
        ("Answer: A. red B. blue C. green D. grey", None),
        ("Answer: A. Yes B. No", None),
        ("Answer: A - oak\nB - elm", None),
        ("Answer: A. oak\nC. ash", None),
        ("The answer is (A) red (B) blue (C) green", None),
        ("Answer: A) red, B) blue, C) green, D) grey", None),
        ("Answer:\n\nA. oak\n\nB. elm\n\nC. ash", None),
        ("Answer:\n- **A.** oak\n- **B.** elm", None),
        ("Answer:\nA: oak\nB: elm", None),
        ("Answer: A B C D", None),
        ("Answer:\nA\nB\nC\nD", None),
        ("Answer: A. B. C. D.", None),
        ("答案：A．红 B．蓝 C．绿 D．灰", None),
        ("Answer:\nA. oak: wrong\nB. elm: wrong\nC. ash: right", None),
        ("Answer:\nOption A: oak\nOption B: elm", None),
        ("\\boxed{A. red, B. blue, C. green}", None),
        ("Answer:\nA. oak\nB. elm\n\nSo option B is correct.", "B"),
    ]
)
def test_an_options_own_letters_are_no_list_and_a_list_is_no_answer(reply, letter):
    check(reply, letter)


def test_the_options_tell_a_letter_from_a_word():
    assert choice("A Rome", "A", item=CITIES)
    assert choice("At 300 (K), it is (B).", "B", item=CITIES)
    assert not choice("At 300 (K), it is (B).", "B")


@pytest.mark.parametrize("key", ["", None, "Paris", "AB", 1, "D"])
def test_a_key_that_is_no_option_is_refused(key):
    with pytest.raises(ValueError, match="answer"):
        choice("", key, item=CITIES)


@given(
    st.sampled_from("ABCDEFGHIJ"),
    st.sampled_from(["{}", "({})", "**{}**", "[{}]", "{})"]),
    st.sampled_from(["{}", "{}. A car", "Answer: {}", "I think the answer is {} because a car is."]),
)
def test_a_reply_is_right_for_one_key_only(letter, dress, sentence):
    reply = sentence.format(dress.format(letter))
    assert [key for key in "ABCDEFGHIJ" if choice(reply, key)] == [letter]
