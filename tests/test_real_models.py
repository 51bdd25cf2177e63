"""Checks on SmolLM2-135M-Instruct, which they download. Run them with `pytest tests -m real`."""

import contextlib
import shutil
import socket
import subprocess
import time

import httpx
import numpy as np
import pytest

from ctxgate.analysis import grade
from ctxgate.harness.run.run import Run
from ctxgate.harness.study.load import load_study

pytestmark = pytest.mark.real

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STUDY = f"""
window = 768
max_new_tokens = 16
answer_prefix = true
dtype = "float32"
[needle]
items = 2
depths = [0.1, 0.5, 0.9]
[cloze]
items = 0
[gates]
tiny_prompts = 4
[models.smol]
path = "{MODEL}"
[languages.en]
corpora = ["sample:science-en.jsonl"]
"""


def test_mlx_gives_torchs_answers(project):
    project.study.write_text(STUDY)
    texts = {}
    for backend in ("torch", "mlx"):
        run = Run(load_study(str(project.study), backend=backend))
        plan = run.preview()
        prompts = plan.probes("smol", "en").tiny
        requests = [plan.request("smol", prompt) for prompt in prompts]
        results = dict(run.roster.opened("smol", plan.manifest.models["smol"]).run(requests))
        texts[backend] = [results[request].text for request in requests]
    assert texts["mlx"] == texts["torch"]
    assert all(grade(text, prompt.gold).correct for text, prompt in zip(texts["mlx"], prompts, strict=True))


def write_gguf(files, path):
    import gguf
    from safetensors.torch import load_file

    config, definition = files.config, files.json("tokenizer.json")
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    tokens = sorted(definition["model"]["vocab"], key=definition["model"]["vocab"].get)
    special = {token["content"] for token in definition["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in definition["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(files.json("tokenizer_config.json")["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(files.weights[0]).items():
        weight = tensor.float().numpy()
        if count := {"q_proj": heads, "k_proj": key_heads}.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring dimensions, and transformers the two halves of a head.
            weight = np.ascontiguousarray(
                weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            )
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def llama_server(project):
    """Starts llama-server on the model in float32, with its default flags. The study's last table is then [server]."""
    if not shutil.which("llama-server"):
        pytest.skip("needs llama.cpp's llama-server on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    project.study.write_text(f'{STUDY}[server]\nurl = "http://127.0.0.1:{port}"\n')
    write_gguf(Run(load_study(str(project.study))).roster.files["smol"], project.path / "smol.gguf")
    started = []

    def serve():
        command = ["llama-server", "--model", "smol.gguf", "--port", str(port)]
        started.append(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        for _ in range(300):
            time.sleep(0.1)
            with contextlib.suppress(httpx.TransportError):
                if httpx.get(f"http://127.0.0.1:{port}/health").is_success:
                    break
        return started[-1]

    yield serve
    for process in started:
        process.kill()
        process.wait()


def test_a_grid_on_llama_server_that_is_restarted_midway(project, llama_server):
    server = llama_server()
    with project.start("run", project.study, "--backend", "server") as run:
        while len(project.rows()) < 10 and run.poll() is None:
            time.sleep(0.05)
        server.kill()
        server.wait()
        before = len(project.rows())
        llama_server()
        output = run.communicate()[0]
    assert run.returncode == 0 and 10 <= before < len(project.rows()), output
    assert project.report()["complete"] and project.report()["effective_context"][0]["status"] == "window-limited"


def test_llama_servers_chat_endpoint_gives_the_ceiling_of_the_real_tokenizer(project, llama_server):
    llama_server()
    exact = Run(load_study(str(project.study))).preview().manifest.ceilings["smol"]["en"]
    project.edit(f'path = "{MODEL}"', 'api = "chat"\ncontinues_answers = true')
    project.run()
    assert project.report()["ceilings"]["smol"]["en"] == pytest.approx(exact, rel=0.05)


def test_pairs_on_llama_server_choose_the_letters_that_torch_chooses(project, llama_server):
    llama_server()
    server = project.study.read_text().partition("[server]")[2]
    project.as_pairs().edit('path = "wide"', f'path = "{MODEL}"\n[models.smol]\npath = "{MODEL}"\napi = "completions"')
    project.add(f"[server]{server}")
    project.run(copycat=False)
    local, served = ({row["id"]: row for row in project.rows() if row["model"] == name} for name in ("wide", "smol"))
    for name, row in local.items():
        assert served[name]["prediction"] == row["prediction"]
        assert served[name]["logprobs"] == pytest.approx(row["logprobs"], abs=0.05)
