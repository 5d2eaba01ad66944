from pytest_modeleval.records import Reply
from pytest_modeleval.scorers import changed


def test_only_the_answer_changes_a_reply():
    assert not changed("", reply=Reply("Paris\n"), baseline=Reply("<think>Lyon?</think> Paris"))
    assert changed("", reply=Reply("paris"), baseline=Reply("Paris"))


def test_an_earlier_turn_or_a_tool_call_changes_a_reply():
    def calls(arguments, id_="1"):
        return [{"id": id_, "function": {"name": "refund", "arguments": arguments}}]

    def looped(arguments):
        return Reply("Done.", transcript=[{"role": "assistant", "tool_calls": calls(arguments)}])

    before = Reply(tool_calls=calls('{"sum": 5, "to": "A"}'))
    assert not changed("", reply=Reply(tool_calls=calls('{"to":"A","sum":5}', "2")), baseline=before)
    assert changed("", reply=Reply(tool_calls=calls('{"sum": 50, "to": "A"}')), baseline=before)
    assert changed("", reply=Reply(), baseline=before)
    assert changed("", reply=looped({"sum": 50}), baseline=looped({"sum": 5}))
    first, other = (Reply("Bye.", turn_outputs=[said, "Bye."]) for said in ("Yes.", "No."))
    assert changed("", reply=other, baseline=first)
