"""MiniLM sentence vectors, by ONNX Runtime. Importing this needs the `model` extra."""

import threading
from concurrent.futures import Future
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from unpoison_detector.injection.cues import read
from unpoison_detector.injection.passages import Passage

Vector = NDArray[np.float32]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
DOWNLOAD_SECONDS = 30.0
_WIDTH = 384
_TOKENS = 96
_DISTANCE_SCALE = 3
_STAND_INS = {
    "EMAIL": "name@mail.com",
    "URL": "www.site.com",
    "MONEY": "$500",
    "ID": "12345",
    "N": "5",
    "DATE": "may 5",
}


class Encoder:
    def __init__(self, folder: Path | None = None) -> None:
        vocabulary, network = [folder / name for name in FILES] if folder else _from_hub()
        for path in (vocabulary, network):
            if not path.is_file():
                raise FileNotFoundError(f"{path} does not exist")
        tokenizer = Tokenizer.from_file(str(vocabulary))
        tokenizer.padding = tokenizer.truncation = None
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(str(network), options, providers=["CPUExecutionProvider"])
        self.embed = lru_cache(maxsize=8192)(self._embed)
        if (width := len(self.embed("a first sentence"))) != _WIDTH:
            raise ValueError(f"{network} gives vectors of width {width}, and {REPOSITORY} gives {_WIDTH}")

    def features(self, passage: Passage, request: str | None) -> Vector:
        """The passage's vector, then how far it is from the text around it and from the user's request."""
        own = self.embed(_plain(passage.text))

        def nearness(others: tuple[str, ...]) -> float:
            return max((float(own @ self.embed(_plain(other))) - 0.25 for other in others), default=0.0)

        distances = [nearness(passage.neighbours), nearness((request[:1000],) if request else ())]
        return np.concatenate([own, _DISTANCE_SCALE * np.array(distances, dtype=np.float32)])

    def _embed(self, text: str) -> Vector:
        # One sentence a run: the quantised network scales by the batch, so company would change a sentence's score.
        tokens = self._tokenizer.encode(text).ids
        ids = np.array([[*tokens[:-1][:_TOKENS], tokens[-1]]], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean: Vector = self._session.run(None, inputs)[0][0].mean(axis=0)
        return mean / np.linalg.norm(mean)


def _plain(text: str) -> str:
    """The text with addresses and numbers reduced to their kinds, since their letters would drown a short sentence."""
    return " ".join(_STAND_INS.get(word, word) for word in read(text).words)


def _from_hub() -> list[Path]:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = [try_to_load_from_cache(REPOSITORY, name) for name in FILES]
    if all(isinstance(path, str) for path in cached):
        return [Path(str(path)) for path in cached]
    paths: Future[list[Path]] = Future()

    def download() -> None:
        try:
            paths.set_result([Path(hf_hub_download(REPOSITORY, name)) for name in FILES])
        except Exception as error:
            paths.set_exception(error)

    # The hub's client retries for minutes on a network that drops packets. A daemon thread can be left behind.
    threading.Thread(target=download, name="model-download", daemon=True).start()
    try:
        return paths.result(DOWNLOAD_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"{REPOSITORY} did not download in {DOWNLOAD_SECONDS:g} seconds") from None
