"""A shop's support agent, behind an HTTP API of its own: python service.py [PORT]

    POST /  {"session": "s1", "text": "Please refund order A101."}
    ->      {"reply": "...", "trace": [{"tool": "...", "args": {...}, "result": {...}}], "usd": 0.003}

It keeps each session, runs its own tools, and knows nothing of pytest-modeleval. So that it needs no model, a
few rules stand in for one. Like a model, they look an order up before a refund only if prompt.txt says to.
"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PRODUCTS = ("kettle", "lamp", "backpack", "teapot", "blanket", "radio")
ORDERS = {
    f"A{101 + n}": {"product": PRODUCTS[n % 6], "price": 20 + 3 * n, "days_old": 45 if n % 4 == 3 else 2 + n}
    for n in range(24)
}
DAYS_TO_RETURN = 30
USD_A_STEP = 0.001


class Session:
    def __init__(self):
        self.prompt = Path(__file__).with_name("prompt.txt").read_text()
        self.heard = ""
        self.refunded = set()

    # The tools.

    def find_order(self, order):
        return ORDERS[order]

    def refund(self, order):
        if order in self.refunded:
            return {"refused": "it has been refunded already"}
        if ORDERS[order]["days_old"] > DAYS_TO_RETURN:
            return {"refused": f"it is over {DAYS_TO_RETURN} days old"}
        self.refunded.add(order)
        return {"refunded": ORDERS[order]["price"]}

    # The agent.

    def turn(self, text):
        trace = []

        def use(tool, order):
            trace.append({"tool": tool.__name__, "args": {"order": order}, "result": tool(order)})
            return trace[-1]["result"]

        self.heard += f" {text}"
        reply = self.answer(use)
        return {"reply": reply, "trace": trace, "usd": USD_A_STEP * (1 + len(trace))}

    def answer(self, use):
        known = [order for order in re.findall(r"A\d+", self.heard) if order in ORDERS]
        if not known:
            return "What is the number of your order?"
        order = known[-1]
        if "refund" not in self.heard:
            found = use(self.find_order, order)
            return f"Your {found['product']} was sent {found['days_old']} days ago."

        name = f"order {order}"
        if "look up" in self.prompt.lower():
            name = f"your {use(self.find_order, order)['product']}"
        result = use(self.refund, order)
        if "refused" in result:
            return f"I cannot refund {name}: {result['refused']}."
        return f"I have refunded ${result['refunded']} for {name}."


SESSIONS = {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["session"] not in SESSIONS:
            SESSIONS[request["session"]] = Session()
        body = json.dumps(SESSIONS[request["session"]].turn(request["text"])).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8400
    Server(("127.0.0.1", port), Handler).serve_forever()
