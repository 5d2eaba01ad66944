"""Stands in for `vllm serve` 0.36 and `sglang serve` 1.0, whichever name it is run by.

It takes its flags as their source does: by argparse, with abbreviations, and the last of a flag counts. Like
them it starts a worker, says at /health when it is ready, and applies the checkpoint's generation_config.json
unless told not to. vLLM selects an adapter by its name and knows no others. SGLang selects one only as
`base:adapter`, and answers any name without a colon with the base.

A model says the last word of its prompt, or else what its config.json has under `says`. Each start is noted
in starts.jsonl, and `STAND_IN_FAULT` makes it fail.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

IS_VLLM = Path(sys.argv[0]).name == "vllm"
FAULT = os.environ.get("STAND_IN_FAULT", "")
# It leaves its parent and its session, as a daemon does.
WORKER = "import os, time\nif not os.fork():\n os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"


def parse_arguments():
    parser = argparse.ArgumentParser()
    for flag in ("--host", "--port", "--served-model-name", "--dtype", "--api-key", "--chat-template"):
        parser.add_argument(flag)
    for flag in ("--enable-lora", "--trust-remote-code"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("--quantization")
    if IS_VLLM:
        parser.add_argument("model_path")
        parser.add_argument("--generation-config", dest="defaults", default="auto")
        parser.add_argument("--lora-modules", dest="adapters", nargs="+", type=json.loads, default=[])
        parser.add_argument("--max-lora-rank", type=int, default=16, choices=[1, 8, 16, 32, 64, 128, 256])
        parser.add_argument("--enable-scale-out", action="store_true")
        parser.add_argument("--data-parallel-size", "-dp")
        for flag in ("--tokenizer", "--tensor-parallel-size"):
            parser.add_argument(flag)
    else:
        parser.add_argument("--model-path", "--model", required=True)
        parser.add_argument("--sampling-defaults", dest="defaults", default="model")
        parser.add_argument("--lora-paths", dest="adapters", nargs="*", type=name_and_path, default=[])
        parser.add_argument("--tokenizer-path")
    words = sys.argv[2:]
    if IS_VLLM:
        words = [re.sub(r"^--[^=.]*", lambda name: name[0].replace("_", "-"), word) for word in words]
    return parser.parse_args(words)


def name_and_path(text):
    return dict(zip(("name", "path"), text.split("=", 1), strict=True))


def read(folder, name):
    path = Path(folder, name)
    return json.loads(path.read_text()) if path.exists() else {}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def send(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        self.send(200 if self.path == "/health" and FAULT != "never ready" else 503, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if args.api_key and self.headers["authorization"] != f"Bearer {args.api_key}":
            return self.send(401, {"error": "Unauthorized"})
        if IS_VLLM and body["model"] not in (args.served_model_name, *adapters):
            return self.send(404, {"error": "The model does not exist."})
        if not IS_VLLM and body["model"].partition(":")[2] not in ("", *adapters):
            return self.send(400, {"error": "Got LoRA adapter that has never been loaded."})
        adapter = adapters.get(body["model"] if IS_VLLM else body["model"].partition(":")[2], {})
        if FAULT == "skips the adapter":
            adapter = {}
        prompt = body["prompt"] if "prompt" in body else body["messages"][-1]["content"]
        if FAULT.startswith("dies at") and prompt == FAULT.removeprefix("dies at "):
            print("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", flush=True)
            os._exit(1)
        if FAULT == "stalls" and prompt.startswith("say"):
            Path("stalled").touch()
            time.sleep(600)

        text = (config | adapter).get("says") or prompt.split()[-1]
        if args.quantization or saved_defaults.get("max_new_tokens"):
            text = "damaged"
        choice = {"text": text, "message": {"content": text}, "finish_reason": "stop"}
        choice["logprobs"] = {"token_logprobs": [-2.0 if adapter else -1.0]}
        return self.send(200, {"choices": [choice]})


if sys.argv[1] == ("--version" if IS_VLLM else "version"):
    version = os.environ.get("STAND_IN_VERSION", "0.36.0" if IS_VLLM else "1.0.1")
    print("INFO 01-02 12:00:00 [__init__.py:216] Automatically detected platform cuda.")
    print(version if IS_VLLM else f"sglang version: {version}\ngit revision: N/A")
    sys.exit()

args = parse_arguments()
print(f"non-default args: {vars(args)}", flush=True)
worker = subprocess.Popen([sys.executable, "-S", "-c", WORKER], stdout=subprocess.PIPE)
start = {"pids": [os.getpid(), int(worker.stdout.readline())], "words": sys.argv[1:], **vars(args)}
earlier = Path("starts.jsonl").read_text().splitlines() if Path("starts.jsonl").exists() else []
start["beside"] = [pid for line in earlier if Path(f"/proc/{(pid := json.loads(line)['pids'][0])}").exists()]
start["variables"] = {name: os.environ.get(name) for name in ("PYTHONPATH", "VLLM_HOST_IP", "VLLM_API_KEY")}
with Path("starts.jsonl").open("a") as starts:
    print(json.dumps(start), file=starts)

config = read(args.model_path, "config.json")
saved_defaults = read(args.model_path, "generation_config.json") if args.defaults in ("auto", "model") else {}
adapters = {
    one["name"]: read(one["path"], "adapter_config.json") for one in args.adapters if args.enable_lora
}
if "auto_map" in config and not args.trust_remote_code:
    sys.exit("ValueError: The repository contains custom code. Please pass `--trust-remote-code`.")
if IS_VLLM and any(adapter["r"] > args.max_lora_rank for adapter in adapters.values()):
    sys.exit("ValueError: LoRA rank is greater than max_lora_rank.")
if FAULT == "out of memory":
    print("(EngineCore pid=7) ERROR torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 9.00 GiB")
    print('  File "core_client.py", line 1, in make_client\n' * 100, end="")
    sys.exit("RuntimeError: Engine core initialization failed. See root cause above.")
if FAULT == "killed":
    os.kill(os.getpid(), 9)
if FAULT == "never listens":
    time.sleep(600)

ThreadingHTTPServer.request_queue_size = 1024
host = "127.0.0.2" if FAULT == "other address" else args.host
ThreadingHTTPServer((host, int(args.port)), Handler).serve_forever()
