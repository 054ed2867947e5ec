"""Encode free text as counts of words and bigrams, or as the vectors of a sentence-transformers model."""

import re
import sys
import unicodedata
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse

from dgl_infomax.data.node_ids import match_ids
from dgl_infomax.errors import InputError, Option
from dgl_infomax.preprocessing.parsing import fold_text, match_regex, sample_cells
from dgl_infomax.utils.chunks import iter_slices, map_in_threads
from dgl_infomax.utils.filesystem import resolve_user_path

MAX_VOCABULARY_SIZE = 20_000
# The vocabulary is fitted on a sample, because a large table has too many bigrams to count.
_ROW_BITS, _SAMPLE_BYTES = 17, 2**26
_CHUNK_BYTES = 2**23
_CJK = "\u3040-\u30ff\u4e00-\u9fff"
# In scripts without spaces, each character with its marks is a token.
_UNSPACED = (
    f"{_CJK}\u3400-\u4dbf\U00020000-\U0003134f\ua000-\ua48c"  # Chinese, Japanese, Yi
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u1950-\u19df\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9df\uaa80-\uaadf"  # Tai scripts, Balinese, Javanese
)
# The tokenizer of a rule without the key "tokenizer". It handles text without marks and unspaced scripts.
_BASIC_TOKEN = re.compile(rf"[{_CJK}]|\b[^\W\d_]+\b")
_FINGERPRINT_TEXT = "A graph has 12 nodes; each node has a text. 图 ग्राफ"
_FINGERPRINT_SIZE, _FINGERPRINT_TOLERANCE = 16, 2e-3


@cache
def _get_marks() -> str:
    """Return Unicode's combining marks, which `\\w` does not match. Variation selectors decorate emoji."""
    codes = chain(range(0x300, 0xFE00), range(0x10000, 0x1F000))
    return "".join(c for c in map(chr, codes) if unicodedata.category(c)[0] == "M")


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    """Return a pattern whose group matches a token. Words with digits match with an empty group."""
    marks = rf"(?:(?![\x00-\u02ff])[{_get_marks()}])*+"
    letters = rf"(?:[^\W\d_{_UNSPACED}]++{marks})"
    # Thai and Lao write some vowels as letters before or after their consonant.
    syllable = rf"[เ-ไເ-ໄ]?(?=[^\W\d])[{_UNSPACED}]{marks}[ะาະາ]*"
    return re.compile(rf"({syllable}|{letters}++(?![\d_]))|(?:[\d_]|{letters})++")


def is_free_text(cells: list[str]) -> bool:
    """Return whether `cells` are phrases or sentences, as opposed to names, addresses and codes."""
    text = " ".join(cell[:1000] for cell in cells).translate(dict.fromkeys(map(ord, _get_marks())))
    # A word of an unspaced script has about two characters. Tibetan separates syllables by a dot.
    text = re.sub(f"[{_UNSPACED}]{{2}}", " word ", re.sub("[\u200c\u200d]", "", text))
    words = re.split(r"[\s\u0f0b\u1361\u200b]+", text)
    words = [word for word in words if re.fullmatch(r"\W*[^\W\d_]+([-'’][^\W\d_]+)*\W*", word)]
    is_capitalized = 2 * sum(word[0].isupper() for word in words) > len(words)
    return len(words) > (4.5 if is_capitalized else 2.5) * len(cells)


def fit_text(text: pa.Array, model_name: str | None) -> tuple[dict[str, Any] | str, Any]:
    """Return the rule for the column `text` or the reason to drop it. `model_name` selects a text model.

    The second result is that of `encode_text` if fitting has already counted every term, and otherwise None.
    """
    if model_name:
        model = _load_model(model_name := _resolve_model_name(model_name))
        identity = {"model": model_name, "fingerprint": _compute_fingerprint(model)}
        return {"type": "text model", **identity, "width": model.get_embedding_dimension()}, None
    sample = sample_cells(text, 2**_ROW_BITS, _SAMPLE_BYTES)
    is_basic = not match_regex(sample, rf"\pM|[{_UNSPACED}]").any()
    rule: dict[str, Any] = {"type": "words"} | ({} if is_basic else {"tokenizer": "unicode"})
    words, rows, keys = _extract_terms(sample, rule)
    # Sorting one packed array is several times faster than `argsort`. The sample's limits keep it within 64 bits.
    occurrences = np.sort(keys.view(np.uint64) << _ROW_BITS | rows.view(np.uint32))
    keys = (occurrences >> _ROW_BITS).view(np.int64)
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    counts = np.diff(starts, append=len(keys))
    is_shared = occurrences[starts] != occurrences[starts + counts - 1]
    if not is_shared.any():
        return "text in which no two nodes share a word", None
    is_selected = np.zeros(len(starts), bool)
    by_frequency = (-counts[is_shared].astype(np.float32)).argsort()
    is_selected[np.flatnonzero(is_shared)[by_frequency[:MAX_VOCABULARY_SIZE]]] = True
    selected = keys[starts[is_selected]]
    first, second = np.divmod(selected, len(words) + 1)
    second_words = words.take(pa.array(second - 1, mask=second == 0))
    pairs = zip(words.take(first).to_pylist(), second_words.to_pylist(), strict=True)
    rule["vocabulary"] = [" ".join(filter(None, pair)) for pair in pairs]
    if sample is not text:
        return rule, None
    # The sorted occurrences are already in CSC order.
    rows = (occurrences[is_selected.repeat(counts)] % 2**_ROW_BITS).astype(np.int32)
    entries = np.ones(len(rows), np.float32), rows, np.append(0, counts[is_selected].cumsum())
    (matrix := scipy.sparse.csc_array(entries, (len(text), len(selected)))).sum_duplicates()
    return rule, matrix


def encode_text(rule: dict[str, Any], text: pa.Array, model_name: str | None) -> scipy.sparse.csc_array:
    """Return (R, width) float32 term counts or unit vectors for `text`. An empty cell yields zeros.

    `model_name` is the text model that the user specified, if any. It must be the one of `rule`.
    """
    if rule["type"] == "words":
        chunks = iter_slices(len(text), max(len(text) * _CHUNK_BYTES // max(text.nbytes, 1), 1))
        counts = map_in_threads(lambda rows: _count_terms(text[rows], rule), chunks)
        return scipy.sparse.vstack(list(counts), "csc")
    model = _load_trained_model(rule, model_name)
    # Sorted, so that the row order does not change the batches and thus the rounding.
    distinct = text.unique().sort()
    progress = len(distinct) > 1000 and sys.stderr.isatty()
    vectors = model.encode(distinct.to_pylist(), normalize_embeddings=True, show_progress_bar=progress)
    vectors[np.asarray(pc.equal(distinct, ""))] = 0
    return scipy.sparse.csc_array(vectors[match_ids(text, distinct)])


def _extract_terms(text: pa.Array, rule: dict[str, Any]) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the W sorted words of `text`, and the row and the key of each occurrence of a word or bigram.

    The key of word i is `i * (W + 1)`, and that of the bigram (i, j) is `i * (W + 1) + j + 1`.
    """
    # Arrow splits at whitespace, so that Python tokenizes each distinct piece only once.
    pieces = pc.ascii_split_whitespace(text)
    encoded = pieces.flatten().dictionary_encode()
    pattern = _compile_token_pattern() if "tokenizer" in rule else _BASIC_TOKEN
    tokens = pa.array(map(pattern.findall, fold_text(encoded.dictionary).to_pylist()), pa.list_(pa.string()))
    words = pc.unique(tokens.flatten()).sort()
    words = words.filter(pc.not_equal(words, ""))
    word_ids = pa.ListArray.from_arrays(tokens.offsets, match_ids(tokens.flatten(), words))
    word_ids = word_ids.take(encoded.indices)
    rows = pc.list_parent_indices(pieces).take(pc.list_parent_indices(word_ids)).cast(pa.int32()).to_numpy()
    ids = word_ids.flatten().to_numpy()
    rows, ids = rows[ids >= 0], ids[ids >= 0]
    keys, is_bigram = ids * (len(words) + 1), rows[1:] == rows[:-1]
    return words, np.append(rows, rows[1:][is_bigram]), np.append(keys, (keys[:-1] + ids[1:] + 1)[is_bigram])


def _count_terms(text: pa.Array, rule: dict[str, Any]) -> scipy.sparse.csc_array:
    words, rows, keys = _extract_terms(text, rule)
    terms = pc.extract_regex(pa.array(rule["vocabulary"]), "(?P<first>[^ ]+) ?(?P<second>.*)")
    first, second = (match_ids(part, words) for part in terms.flatten())
    is_present = (first >= 0) & ((second >= 0) | np.asarray(pc.equal(terms.field("second"), "")))
    columns = match_ids(keys, np.where(is_present, first * (len(words) + 1) + second + 1, -1))
    entries = rows[columns >= 0], columns[columns >= 0]
    return scipy.sparse.csc_array((np.ones(len(entries[0]), np.float32), entries), (len(text), len(terms)))


def _resolve_model_name(name: str) -> str:
    return str(directory) if (directory := resolve_user_path(name)).is_dir() else str(name)


def _compute_fingerprint(model: Any) -> list[float]:
    """Return a part of one fixed text's vector, which depends on the tokenizer, the weights and the pooling."""
    vector = model.encode(_FINGERPRINT_TEXT, normalize_embeddings=True, show_progress_bar=False)
    return [round(value, 3) for value in vector[:_FINGERPRINT_SIZE].tolist()]


def _load_trained_model(rule: dict[str, Any], requested_name: str | None) -> Any:
    """Load the text model of `rule`. `requested_name` may be another location of the same model."""
    name = _resolve_model_name(requested_name) if requested_name else rule["model"]
    if "fingerprint" in rule:
        model = _load_model(name)
        if model.get_embedding_dimension() == rule["width"] and np.allclose(
            _compute_fingerprint(model), rule["fingerprint"], atol=_FINGERPRINT_TOLERANCE
        ):
            return model
    elif name == rule["model"]:
        return _load_model(name)
    received = "whose files have changed since" if name == rule["model"] else f"got {name!r}"
    raise InputError(
        f"Expected the text model that was used in training, {rule['model']!r}, {received}. "
        f"Specify the original with {Option('text_model')}, or train a new model."
    )


def _load_model(name: str) -> Any:
    files = Path(name).rglob("*") if Path(name).is_dir() else ()
    return _load_cached_model(name, max((path.lstat().st_mtime_ns for path in files), default=0))


@lru_cache(maxsize=1)
def _load_cached_model(name: str, modification_time: int) -> Any:
    """Load the model `name`. `modification_time` only invalidates the cache."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError(
            "A text model requires sentence-transformers. Run `pip install 'dgl_infomax[text]'`."
        ) from error
    try:
        # SciPy has no 16-bit floats, and their rounding depends on the hardware.
        return SentenceTransformer(name, trust_remote_code=False).float()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot load the text model {name!r} ({str(error).splitlines()[0]}). Set {Option('text_model')} "
            "to the name or directory of a sentence-transformers model that requires no custom code."
        ) from error
