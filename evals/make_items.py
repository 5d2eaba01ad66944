"""Writes the example suites' data: `python evals/make_items.py`, then `modeleval freeze`."""

import json
import random
from pathlib import Path

CAPITALS = """
France Paris, Japan Tokyo, Kenya Nairobi, Peru Lima, Norway Oslo, Egypt Cairo, Canada Ottawa, Turkey Ankara,
Australia Canberra, Vietnam Hanoi, Morocco Rabat, Nigeria Abuja, Ghana Accra, Senegal Dakar, Nepal
Kathmandu, Mongolia Ulaanbaatar, Latvia Riga, Estonia Tallinn, Slovenia Ljubljana, Slovakia Bratislava,
Uruguay Montevideo, Ecuador Quito, Zambia Lusaka, Namibia Windhoek, Botswana Gaborone, Rwanda Kigali, Oman
Muscat, Qatar Doha, Armenia Yerevan, Albania Tirana, Laos Vientiane, Bhutan Thimphu, Belize Belmopan, Malawi
Lilongwe, Mali Bamako, Niger Niamey, Eritrea Asmara, Suriname Paramaribo, Fiji Suva, Samoa Apia
"""
ELEMENTS = """
hydrogen 1, helium 2, lithium 3, beryllium 4, boron 5, carbon 6, nitrogen 7, oxygen 8, fluorine 9, neon 10,
sodium 11, magnesium 12, aluminium 13, silicon 14, phosphorus 15, sulfur 16, chlorine 17, argon 18,
potassium 19, calcium 20, titanium 22, chromium 24, manganese 25, iron 26, cobalt 27, nickel 28, copper 29,
zinc 30, bromine 35, silver 47, tin 50, iodine 53, xenon 54, tungsten 74, platinum 78, gold 79, mercury 80,
lead 82, radon 86, uranium 92
"""
OPPOSITES = """
hot cold, up down, early late, wet dry, full empty, heavy light, fast slow, rich poor, strong weak, young
old, high low, long short, clean dirty, true false, push pull, buy sell, win lose, day night, left right,
north south, inside outside, before after, always never, first last, thick thin, deep shallow, wide narrow,
cheap expensive, loud quiet, tight loose, smooth rough, sharp dull, asleep awake, alive dead, import export,
entrance exit, maximum minimum, remember forget, borrow lend, ascend descend
"""
GOODS = ("kettle", "lamp", "backpack", "keyboard", "blender", "tent", "monitor", "bicycle pump")
TROUBLES = {
    "late": "Order {other} came on time, but order {order} with my {goods} has not arrived.",
    "damaged": "The {goods} from order {order} came broken. Order {other} was fine.",
    "refund": "I am keeping order {other}. Please refund order {order}, the {goods}.",
}


def pairs(text):
    return [pair.split() for pair in text.split(",")]


def arithmetic(rng):
    kinds = {
        "add": ("+", range(11, 100), range(11, 100), int.__add__),
        "subtract": ("-", range(30, 100), range(2, 30), int.__sub__),
        "multiply": ("*", range(3, 20), range(3, 13), int.__mul__),
    }
    for kind, (sign, left, right, result) in kinds.items():
        for a, b in rng.sample([(a, b) for a in left for b in right], 50):
            question = f"{a} {sign} {b}"
            yield {
                "id": f"{kind}-{a}-{b}",
                "category": kind,
                "question": question,
                "answer": str(result(a, b)),
            }


def facts(rng):
    kinds = {
        "capitals": (CAPITALS, "What is the capital of {}?"),
        "elements": (ELEMENTS, "What is the atomic number of {}?"),
        "opposites": (OPPOSITES, 'What is the opposite of "{}"?'),
    }
    for kind, (table, question) in kinds.items():
        for subject, answer in pairs(table):
            prompt = question.format(subject)
            yield {"id": f"{kind}-{subject.lower()}", "category": kind, "prompt": prompt, "answer": answer}


def support(rng):
    numbers = iter(rng.sample(range(1000, 10_000), 120))
    for kind, message in TROUBLES.items():
        for _ in range(20):
            order, other = (f"{rng.choice('ABKMT')}{next(numbers)}" for _ in range(2))
            text = message.format(order=order, other=other, goods=rng.choice(GOODS))
            yield {"id": order, "category": kind, "order_id": order, "other_id": other, "message": text}


if __name__ == "__main__":
    for make in (arithmetic, facts, support):
        lines = (json.dumps(row) + "\n" for row in make(random.Random(0)))
        Path(__file__).with_name(f"{make.__name__}.jsonl").write_text("".join(lines))
