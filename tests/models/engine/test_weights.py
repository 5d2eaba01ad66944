"""Quantized, vision-language and spread models give what transformers and peft give."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from peft import PeftModel

from pytest_modeleval.errors import Misuse, RunStopped
from pytest_modeleval.models.engine import weights
from tests.models.checkpoint.editing import edit, edit_weights, load, save_adapter
from tests.models.engine.reference import Reference, ask, chat, open_model, plain, written
from tests.tiny_models import CHAT_TEMPLATE, save_tiny_model, save_tiny_vision_model, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore")

REQUESTS = [chat("What is two and two?", max_new_tokens=6), plain("The capital of France", max_new_tokens=6)]
SCORED = plain("The capital of France", continuations=(" is Paris, and two is four",))
PROJECTIONS = {"target_modules": ["q_proj", "v_proj", "down_proj"]}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def exact_references(monkeypatch):
    """Where the CPU has AVX-512 BF16, bitsandbytes would make a float32 reference round to bfloat16."""
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)


def logprob(reference):
    option = reference.tokenizer.encode(SCORED.continuations[0], add_special_tokens=False)
    return reference.logprob(reference.ids(SCORED.prompt), option)


def assert_alike(folder, reference, tolerance=1e-4):
    *replies, scored = ask(folder, [*REQUESTS, SCORED])
    assert written(replies) == [reference.reply(request) for request in REQUESTS]
    assert list(scored.logprobs.values()) == pytest.approx([logprob(reference)], abs=tolerance)


def save_quantized(method):
    save_tiny_model("full", hidden_size=64, intermediate_size=128, head_dim=16)
    if method == "compressed-tensors":
        model = compressed(load("full"))
    else:
        from torchao.quantization import Int8WeightOnlyConfig

        settings = {
            "nf4": lambda: transformers.BitsAndBytesConfig(
                load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
            ),
            # With a threshold, outliers are chosen for a whole batch, in transformers too.
            "int8": lambda: transformers.BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=0.0),
            "torchao": lambda: transformers.TorchAoConfig(Int8WeightOnlyConfig(version=2)),
        }[method]()
        model = transformers.AutoModelForCausalLM.from_pretrained("full", quantization_config=settings)
    model.save_pretrained("small")
    tiny_tokenizer().save_pretrained("small")


def compressed(model, ignore=()):
    """Weights in 4 bits, packed as llm-compressor saves them."""
    from compressed_tensors import ModelCompressor, QuantizationConfig
    from compressed_tensors.quantization import apply_quantization_config

    scheme = {"targets": ["Linear"], "weights": {"num_bits": 4, "strategy": "channel"}}
    settings = QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head", *ignore])
    apply_quantization_config(model, settings)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            module.weight_scale.data = module.weight.abs().amax(1, keepdim=True) / 7
            module.weight_zero_point.data.zero_()
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained("small")
    compressor.update_config("small")
    model.config.quantization_config = json.loads(Path("small/config.json").read_text())[
        "quantization_config"
    ]
    return model


@pytest.mark.parametrize("method", ["nf4", "int8", "torchao", "compressed-tensors"])
def test_a_quantized_checkpoint_and_an_adapter_on_it_equal_transformers_and_peft(method):
    save_quantized(method)
    base = Reference("small")
    assert open_model("small").identity.quantization in (method, "bitsandbytes")
    assert open_model("small").identity.engine == "shared-prefix"
    before = logprob(base)
    assert abs(before - logprob(Reference("full"))) > 1e-3
    assert_alike("small", base)

    save_adapter(load("full"), "lora", **PROJECTIONS, lora_alpha=0.1)
    edit(Path("lora/adapter_config.json"), base_model_name_or_path="small")
    adapted = Reference("small", PeftModel.from_pretrained(base.model, "lora"))
    assert abs(logprob(adapted) - before) > 1e-2
    assert_alike("lora", adapted)


def test_the_logits_of_a_qlora_adapter_are_those_of_peft(monkeypatch):
    save_quantized("nf4")
    save_adapter(load("small"), "lora", **PROJECTIONS, lora_alpha=0.1)
    loaded = []
    adapt = weights._adapt

    def adapt_and_keep(*args, **kwargs):
        loaded.append(adapt(*args, **kwargs))
        return loaded[0]

    monkeypatch.setattr(weights, "_adapt", adapt_and_keep)
    for name in ("SharedPrefixEngine", "GenerateEngine"):
        monkeypatch.setattr(weights, name, lambda *_: None)
    open_model("lora")._load()

    ids = torch.tensor([tiny_tokenizer().encode("The capital of France is Paris.")])
    with torch.inference_mode():
        expected = PeftModel.from_pretrained(load("small"), "lora")(ids).logits
        assert torch.equal(loaded[0](ids).logits, expected)
        assert not torch.allclose(load("small")(ids).logits, expected, atol=1e-2)


@pytest.mark.parametrize("cause", ["the CPU", "the saved settings"])
def test_a_qlora_run_that_says_float32_computes_in_float32(monkeypatch, cause):
    save_quantized("nf4")
    save_adapter(load("small"), "lora", **PROJECTIONS, lora_alpha=0.1)
    exact = logprob(Reference("small", PeftModel.from_pretrained(load("small"), "lora")))
    if cause == "the CPU":
        monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)
        # It is the kernel for such a CPU, and takes only bfloat16.
        monkeypatch.setattr("bitsandbytes.functional.gemv_4bit", None)
    else:
        saved = json.loads(Path("small/config.json").read_text())["quantization_config"]
        edit(Path("small/config.json"), quantization_config=saved | {"bnb_4bit_compute_dtype": "bfloat16"})
    [scored] = ask("lora", [SCORED], dtype="float32")
    assert list(scored.logprobs.values()) == pytest.approx([exact], abs=1e-4)


@pytest.mark.parametrize("method", ["nf4", "compressed-tensors"])
def test_a_quantized_vision_language_model_keeps_the_layers_that_were_left_whole(method):
    save_tiny_vision_model("full", "qwen3_5")
    load_whole = transformers.AutoModelForImageTextToText.from_pretrained
    left_whole = "model.language_model.layers.1.mlp.up_proj"
    if method == "nf4":
        skipped = [left_whole, "model.visual", "lm_head"]
        settings = transformers.BitsAndBytesConfig(load_in_4bit=True, llm_int8_skip_modules=skipped)
        load_whole("full", quantization_config=settings).save_pretrained("small")
    else:
        compressed(load_whole("full"), ignore=[left_whole, "re:.*visual.*"])
    tiny_tokenizer().save_pretrained("small")
    assert_alike("small", Reference("small", load_whole("small")))


@pytest.mark.parametrize(
    ("quantization", "message"),
    [({"quant_method": "gptq", "bits": 4}, "gptq.*(optimum|gptqmodel)"), ({"bits": 4}, "an unknown way")],
)
def test_a_missing_quantizer_is_named_before_weights_load(tiny, tmp_path, quantization, message):
    edit(shutil.copytree(tiny, tmp_path / "ckpt") / "config.json", quantization_config=quantization)
    with pytest.raises(Misuse, match=message):
        open_model("ckpt")


@pytest.mark.parametrize("scale", ["weight_scale", "weight_scale_inv"])
@pytest.mark.parametrize("layer", ["model.layers.1.mlp.up_proj", "lm_head"])
def test_fp8_weights_are_not_loaded_without_their_scales(tmp_path, layer, scale):
    def quantize(tensors):
        weight = tensors[f"{layer}.weight"]
        tensors[f"{layer}.{scale}"] = weight.abs().max() / 448
        tensors[f"{layer}.weight"] = (weight / tensors[f"{layer}.{scale}"]).to(torch.float8_e4m3fn)

    edit_weights(save_tiny_model(tmp_path / "ckpt", tie_word_embeddings=False), quantize)
    with pytest.raises(RunStopped, match=f"unused: {layer}.{scale}.*`quantization_config`"):
        ask("ckpt", REQUESTS)


def test_scales_that_only_a_server_would_use_do_no_harm(tiny, tmp_path):
    names = ["self_attn.k_scale", "self_attn.kv_scale", "mlp.up_proj.input_scale"]
    names += ["mlp.up_proj.activation_scale", "mlp.experts.down_proj_activation_scale"]
    scales = {f"model.layers.0.{name}": torch.tensor(0.5) for name in names}
    scales["v_head.weight_scale"] = torch.tensor(0.5)
    edit_weights(shutil.copytree(tiny, tmp_path / "ckpt"), lambda tensors: tensors.update(scales))
    assert written(ask("ckpt", REQUESTS)) == written(ask(tiny, REQUESTS))


def save_fp8(folder):
    def quantize(tensors):
        for name in [name for name in tensors if name.endswith("_proj.weight")]:
            tensors[f"{name}_scale_inv"] = (tensors[name].abs().max() / 448).view(1, 1)
            tensors[name] = (tensors[name] / tensors[f"{name}_scale_inv"]).to(torch.float8_e4m3fn)

    edit_weights(save_tiny_model(folder), quantize)
    edit(Path(folder, "config.json"), quantization_config={"quant_method": "fp8"})


def save_mxfp4(folder):
    """Random experts, in blocks of 32 weights that take 16 bytes and share one exponent."""

    def quantize(tensors):
        for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
            experts, inputs, outputs = tensors.pop(name).shape
            blocks = (experts, outputs, inputs // 32)
            tensors[f"{name}_blocks"] = torch.randint(256, (*blocks, 16), dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.full(blocks, 123, dtype=torch.uint8)

    edit_weights(save_tiny_model(folder, "gpt_oss", num_local_experts=8), quantize)
    edit(Path(folder, "config.json"), quantization_config={"quant_method": "mxfp4"})


def test_fp8_weights_with_their_configuration_are_scaled(tiny):
    save_fp8("ckpt")
    assert ask("ckpt", [SCORED])[0].logprobs == pytest.approx(ask(tiny, [SCORED])[0].logprobs, rel=0.05)


@pytest.mark.parametrize(
    "family", ["qwen3_5", "qwen2_5_vl", "qwen3_vl", "llava", "mistral3", "gemma3", "gemma4", "gemma4_unified"]
)
def test_a_vision_language_checkpoint_and_its_adapter_write_text(family):
    save_tiny_vision_model("ckpt", family)
    whole = transformers.AutoModelForImageTextToText.from_pretrained("ckpt")
    base = Reference("ckpt", whole)
    assert_alike("ckpt", base)
    assert open_model("ckpt").identity.engine == ("generate" if "qwen" in family else "shared-prefix")
    before = logprob(base)
    adapted = Reference("ckpt", save_adapter(whole, "lora", target_modules="all-linear"))
    assert abs(logprob(adapted) - before) > 0.1
    assert_alike("lora", adapted, tolerance=1e-3)


def test_an_adapter_of_the_text_part_alone_fits_too():
    save_tiny_vision_model("ckpt", "qwen3_5")
    assert_alike("lora", Reference("ckpt", save_adapter(load("ckpt"), "lora", **PROJECTIONS)), tolerance=1e-3)


def test_a_processor_s_template_is_found_and_hashed(tmp_path):
    folder = save_tiny_model(tmp_path / "ckpt", chat_template=None)
    before = open_model(folder).identity.hash
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))
    assert open_model(folder).identity.tokenizer.chat_template == CHAT_TEMPLATE
    assert open_model(folder).identity.hash != before


def test_the_size_of_weights_follows_the_dtype(tiny):
    checkpoint, parameters = open_model(tiny)._checkpoint, load(tiny).num_parameters()
    assert checkpoint.weight_bytes("float32") == pytest.approx(4 * parameters, rel=0.05)
    assert checkpoint.weight_bytes("bfloat16") == pytest.approx(2 * parameters, rel=0.05)


@pytest.mark.parametrize("method", ["fp8", "mxfp4", "compressed-tensors", "nf4"])
def test_the_size_of_quantized_weights_is_what_they_take_once_loaded(method, monkeypatch):
    # Packed layers are not among a model's tensors.
    monkeypatch.setattr(weights, "pack_linear_layers", lambda *_: None)
    if method in ("fp8", "mxfp4"):
        {"fp8": save_fp8, "mxfp4": save_mxfp4}[method]("small")
    else:
        save_quantized(method)
    model = open_model("small", dtype="float32")
    loaded = sum(tensor.nbytes for tensor in model._load()[1]._model.state_dict().values())
    assert model._checkpoint.weight_bytes("float32") == pytest.approx(loaded, rel=0.08)


def test_a_model_that_accelerate_spreads_gives_the_same_replies(monkeypatch):
    """With no GPU, the two places are memory and disk."""
    save_tiny_model("ckpt", num_hidden_layers=6)
    save_adapter(load("ckpt"), "lora")
    expected, places = written(ask("ckpt", REQUESTS)), []
    engine = weights.GenerateEngine
    monkeypatch.setattr(
        weights, "GenerateEngine", lambda m, a: places.append(m.hf_device_map) or engine(m, a)
    )
    monkeypatch.setattr(
        "pytest_modeleval.models.engine.model.memory_to_spread_over", lambda *_: {"cpu": 200_000}
    )
    assert open_model("ckpt").identity.engine == "generate"
    assert written(ask("ckpt", REQUESTS)) == expected
    assert set(places[0].values()) == {"cpu", "disk"}
    with pytest.raises(RunStopped, match="lora cannot adapt the layers that are left over"):
        ask("lora", REQUESTS)
