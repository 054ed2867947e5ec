import json
import shutil
from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

import dgl_infomax as di
from dgl_infomax.preprocessing.parsing import fold_text
from dgl_infomax.preprocessing.text import encode_text, fit_text

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
EDGES = pd.DataFrame({"source": range(5), "target": range(1, 6)})
TEXTS = [
    "The cat sat on the mat; it purred",
    "A kitten naps on a warm mat",
    "Stocks fell, and the market closed",
    "Shares dropped as the market panicked",
    "the cat ignored the stocks",
    "",
]
NODES = pd.DataFrame({"id": range(6), "about": TEXTS})


def test_free_text_yields_counts_of_shared_words_and_bigrams():
    data = di.load(EDGES, features=NODES)
    shared = ["cat", "market", "mat", "on", "stocks", "the", "the cat", "the market"]
    words = [text.lower().replace(";", "").split() for text in TEXTS]
    counts = [Counter([*row, *map(" ".join, pairwise(row))]) for row in words]
    assert data.features.to_dense().tolist() == [[row[word] for word in shared] for row in counts]
    fitted = json.loads(json.dumps(data.preprocessing))
    later = di.load(EDGES, features=NODES.assign(about="Market, market and dog"), preprocessing=fitted)
    assert later.features.to_dense()[0].tolist() == [0, 2, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "form",
    [
        "{a} {b}",
        "Dr. {a} {b} Jr.",
        "{a}.{b}@mail.example",
        "https://x.example/{a}/{b}",
        "{a}-{i}-{b}",
        "{i} {a} Street, {b}",
    ],
)
def test_names_addresses_and_codes_are_not_free_text(form):
    names = ["Ann", "Bob", "Lee", "Ray", "Kim", "Joy"]
    cells = [form.format(a=names[i % 6], b=names[i // 6], i=i) for i in range(36)]
    assert (
        di.load(EDGES, features=pd.DataFrame({"id": range(36), "x": cells})).preprocessing["kind"]
        == "structural"
    )


def test_text_model_features_equal_its_embeddings():
    library = pytest.importorskip("sentence_transformers")
    try:
        expected = library.SentenceTransformer(MODEL).encode(TEXTS[:5], normalize_embeddings=True)
    except OSError as error:
        pytest.skip(f"{MODEL} is unavailable: {error}")
    data = di.load(EDGES, features=NODES[::-1], text_model=MODEL)
    np.testing.assert_allclose(data.features, [*expected, np.zeros(384)], atol=1e-5)
    again = di.load(EDGES, features=NODES, preprocessing=json.loads(json.dumps(data.preprocessing)))
    assert again.features.equal(data.features)


def test_text_model_with_custom_code_is_rejected(tmp_path):
    pytest.importorskip("sentence_transformers")
    (tmp_path / "modules.json").write_text('[{"idx": 0, "name": "0", "path": "", "type": "own.Module"}]')
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Module: ...")
    with pytest.raises(di.InputError, match="Cannot load the text model"):
        di.load(EDGES, features=NODES, text_model=str(tmp_path))
    assert not (tmp_path / "ran").exists()


def test_text_model_requires_a_text_column():
    with pytest.raises(di.InputError, match=r"free text.*`text_model`"):
        di.load(EDGES, text_model=MODEL)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.text("abAé1_ ,-\n\xa0ﬁ", max_size=30), min_size=1, max_size=8))
def test_term_counts_equal_scikit_learn(cells):
    rule, counts = fit_text(text := pa.array(cells), None)
    reference = CountVectorizer(token_pattern=r"\b[^\W\d_]+\b", ngram_range=(1, 2), min_df=2)
    try:
        expected = reference.fit_transform(fold_text(text).to_pylist()).toarray()
    except ValueError:
        assert rule == "text in which no two nodes share a word"
        return
    assert rule == {"type": "words", "vocabulary": reference.get_feature_names_out().tolist()}
    np.testing.assert_array_equal(encode_text(rule, text, None).toarray(), expected)
    np.testing.assert_array_equal(counts.toarray(), expected)


@pytest.mark.parametrize(
    ("separator", "words"),
    [
        (" ", "रोटी मसाला मिठाई रसोई खिलाड़ी टीम मैदान जीत"),
        (" ", "রান্না মিষ্টি খাবার মশলা খেলোয়াড় মাঠে জয়ী দলের"),
        (" ", "உணவு சமையல் இனிப்பு சுவை வீரர் அணி வெற்றி பந்து"),
        (" ", "طَعَام مَطْبَخ حُلْو خُبْز لَاعِب فَرِيق فَوْز كُرَة"),
        ("", "อาหาร ข้าวผัด ต้มยำ ขนมหวาน นักกีฬา ทีมชาติ ฟุตบอล ชัยชนะ"),
        ("", "ម្ហូប បាយឆា សម្លរ នំផ្អែម កីឡាករ ក្រុម បាល់ទាត់ ជ័យជំនះ"),
        ("", "ထမင်း ဟင်းချို မုန့် အစားအစာ ကစားသမား အသင်း ဘောလုံး အနိုင်"),
        ("་", "ཟས ཇ མོག ཐུག རྩེད རུ རྒྱལ སྤོ"),
        ("", "米饭 面条 甜点 厨房 球员 球队 胜利 比赛"),
    ],
)
def test_text_in_any_script_separates_its_topics(separator, words):
    random, topics = np.random.default_rng(0), np.reshape(words.split(), (2, 4))
    cells = [separator.join(random.choice(topics[i % 2], 8)) for i in range(60)]
    data = di.load(EDGES, features=pd.DataFrame({"id": range(60), "x": cells}))
    x = torch.nn.functional.normalize(data.features.to_dense())
    centroids = torch.stack([x[0:30:2].mean(0), x[1:30:2].mean(0)])
    assert (x[30:] @ centroids.T).argmax(1).tolist() == [0, 1] * 15
    if separator:
        terms = data.preprocessing["columns"][0]["vocabulary"]
        assert {term for term in terms if " " not in term} == set(
            fold_text(pa.array(words.split())).to_pylist()
        )


def test_stored_rule_without_tokenizer_splits_at_combining_marks():
    rule = {"type": "words", "vocabulary": ["ट", "र ट", "रोटी"]}
    assert encode_text(rule, pa.array(["रोटी टीम"]), None).toarray().tolist() == [[2, 1, 0]]


@pytest.fixture
def save_text_model():
    """Return a function that saves a tiny randomly initialized BERT."""
    pytest.importorskip("sentence_transformers")
    import transformers

    def save_text_model(directory, seed, dtype=torch.float32):
        torch.manual_seed(seed)
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "a", "cat", "mat", "market"]
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        model = transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **sizes))
        model.to(dtype).save_pretrained(directory)
        transformers.BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained(
            directory
        )
        return str(directory)

    return save_text_model


def test_float16_text_model_matches_float32(save_text_model, tmp_path):
    half, full = (
        di.load(EDGES, features=NODES, text_model=save_text_model(tmp_path / str(dtype), 0, dtype)).features
        for dtype in (torch.float16, torch.float32)
    )
    torch.testing.assert_close(half, full, atol=5e-3, rtol=0)


def test_stored_text_model_may_move_but_not_change(save_text_model, tmp_path):
    trained = di.load(EDGES, features=NODES, text_model=save_text_model(tmp_path / "a", 0))
    options = {"features": NODES, "preprocessing": json.loads(json.dumps(trained.preprocessing))}
    copy = shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert di.load(EDGES, text_model=str(copy), **options).features.equal(trained.features)
    with pytest.raises(di.InputError, match=r"used in training, '.*a', got '.*c'"):
        di.load(EDGES, text_model=save_text_model(tmp_path / "c", 1), **options)
    save_text_model(tmp_path / "a", 1)
    with pytest.raises(di.InputError, match="whose files have changed"):
        di.load(EDGES, **options)
    del options["preprocessing"]["columns"][0]["fingerprint"]
    assert di.load(EDGES, **options).features.shape == (6, 8)
    with pytest.raises(di.InputError, match=r"got '.*b'"):
        di.load(EDGES, text_model=str(copy), **options)
