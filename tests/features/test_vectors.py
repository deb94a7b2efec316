import gzip
import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.data import TOPICS, tickets, vectors_text, write_csv
from support.runs import candidate_of, new_run, train, weights_of

from chunkwise.pipeline import InputError, load_model, steps
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.data.fetch import names
from chunkwise.pipeline.features import vectors
from chunkwise.pipeline.features.glove import cooccurrences, fit_glove
from chunkwise.pipeline.features.vector_files import parse_vectors
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.tokens import tokenize, word_keys

TEXT = b'the 0.5 -1.25\n" 1e-2 3\n. . . +2 -2.5E+1\ncaf\xc3\xa9 0 .5\n'


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def parse(content, member=None):
    Path("vectors").write_bytes(content)
    return parse_vectors(Path("vectors"), "vectors.txt", member)


@pytest.fixture
def publish_glove(web, monkeypatch):
    def publish(text):
        content = zipped(**{"glove.6B.50d.txt": text, "glove.6B.100d.txt": "other 1 2\n"})
        mirror = names.Mirror(web.serve("/glove.zip", content), hashlib.sha256(content).hexdigest())
        monkeypatch.setitem(names.NAMED_VECTORS, "glove.6B.50d", (mirror,))

    return publish


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace(b"\n", b" \r\n"),
        b"4 2\n" + TEXT,
        gzip.compress(TEXT),
        zipped(**{"v.txt": TEXT, "README": ""}),
    ],
    ids=["plain", "crlf", "header", "gzip", "zip"],
)
def test_vector_files(content):
    parsed = parse(content)
    assert parsed["keys"].tolist() == word_keys(["the", '"', ". . .", "café"]).tolist()
    np.testing.assert_allclose(parsed["vectors"], [[0.5, -1.25], [0.01, 3], [2, -25], [0, 0.5]], rtol=1e-3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + b"cut 0.1", "line 5: expected a word and 2 numbers"),
        (TEXT + b"long 0.1 0.2 0.3\n", "line 5"),
        (TEXT + b"bad nan 1\n", "line 5"),
        (b"9 2\n" + TEXT, "cut short"),
        (b"<html><body>Not found, sorry</body></html>", "line 1: this is a web page"),
        (b"", "line 1"),
        (zipped(**{"a.txt": TEXT, "b.txt": TEXT}), "holds a.txt, b.txt.*--vectors-member"),
        (gzip.compress(TEXT)[:-9], "cut short"),
    ],
    ids=["short", "long", "nan", "count", "html", "empty", "several", "cut gzip"],
)
def test_bad_vector_files(content, message):
    with pytest.raises(InputError, match=message):
        parse(content)


def test_one_member_of_several_is_chosen():
    assert len(parse(zipped(**{"a.txt": "one 1 2\n", "b.vec": TEXT}), "b.vec")["keys"]) == 4


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.tuples(
            st.text("aÉ\"'.,#日", min_size=1), st.lists(st.floats(-9, 9, width=16), min_size=3, max_size=3)
        ),
        min_size=1,
    ),
    st.sampled_from(["{:.6f}", "{:e}", "{!r}"]),
    st.sampled_from(["\n", "\r\n", " \n"]),
    st.booleans(),
)
def test_vectors_are_read_back_as_written(rows, number, ending, has_header):
    lines = [f"{len(rows)} 3"] * has_header + [
        " ".join([word, *map(number.format, vector)]) for word, vector in rows
    ]
    parsed = parse("".join(line + ending for line in lines).encode())
    assert parsed["keys"].tolist() == word_keys(word for word, _ in rows).tolist()
    np.testing.assert_allclose(parsed["vectors"], [vector for _, vector in rows], atol=1e-6)


def test_of_duplicate_and_cased_words_the_first_counts(source):
    Path("plain.txt").write_text(vectors_text())
    Path("cased.txt").write_text(vectors_text().upper() + vectors_text().replace("0.", "1."))
    assert weights_of(source, vectors="cased.txt") == weights_of(source, vectors="plain.txt")


def test_cooccurrences_weigh_by_distance_and_stop_at_a_rows_end():
    words, contexts, counts = cooccurrences(np.array([0, 1, -1, 2, 0, 2]), np.array([0, 4, 6]))
    found = {(word, context): count for word, context, count in zip(words, contexts, counts, strict=True)}
    one_way = {(0, 1): 1, (1, 2): 1 / 2, (0, 2): 1 / 3 + 1}
    assert found == pytest.approx(one_way | {pair[::-1]: count for pair, count in one_way.items()})


def test_corpus_glove_makes_related_words_neighbours_and_is_repeatable():
    tokens = tokenize(Inputs.of(text for text, _ in tickets(3000)))
    fitted = fit_glove(tokens, seed=0)
    topics = {word: topic for topic, words in TOPICS.items() for word in words.split()}
    topic_of = dict(zip(word_keys(topics).tolist(), topics.values(), strict=True))
    vectors = fitted["vectors"].astype(float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(axis=1)
    found = [topic_of.get(key) for key in fitted["keys"].tolist()]
    assert [found[nearest[row]] for row in range(len(found)) if found[row]] == list(filter(None, found))
    np.testing.assert_array_equal(fit_glove(tokens, seed=0)["vectors"], fitted["vectors"])


def test_vectors_classify_words_that_training_never_met(registry, source):
    lines = [
        f"{word} {' '.join(map(str, np.eye(4)[topic]))}"
        for topic, words in enumerate(TOPICS.values())
        for word in words.split()
    ]
    Path("vectors.txt").write_text("\n".join([*lines, "reimbursement 1 0 0 0", "postman 0 1 0 0"]))
    train(source, vectors="vectors.txt")
    assert load_model("tickets").predict(["reimbursement", "postman"]) == ["billing", "delivery"]


def test_weights_depend_on_the_vectors_content_and_not_their_path(source, tmp_path):
    Path("a.txt").write_text(vectors_text())
    Path("b.gz").write_bytes(gzip.compress(vectors_text().encode()))
    from_gzip = weights_of(source, vectors="b.gz", work_dir=tmp_path / "other")
    assert weights_of(source, vectors="a.txt") == from_gzip != weights_of(source)


def test_auto_takes_glove(registry, source, publish_glove):
    publish_glove(vectors_text())
    result = train(source, vectors="auto")
    assert (result["vectors"], result["vector_coverage"]) == ("glove.6B.50d", pytest.approx(0.9))


def test_both_homes_of_glove_give_the_same_vectors_and_the_same_key(source, publish_glove, monkeypatch):
    text = vectors_text()
    monkeypatch.setattr(vectors, "NAMED_VECTOR_ROWS", len(text.splitlines()))
    longer = f"{text.rstrip()}\n<unk> {text.splitlines()[-1].partition(' ')[2]}\n"

    def recipe(choice):
        run = new_run(source, vectors=choice)
        return steps.tokenize(run, steps.download(run)).recipe

    publish_glove(text)
    first = recipe("glove.6B.50d")
    publish_glove(longer)
    second = recipe("glove.6B.50d")
    assert (first.key, first.vectors.url != second.vectors.url) == (second.key, True)
    Path("own.txt").write_text(longer)
    assert recipe("own.txt").key != first.key  # A user's own file keeps all its rows.


def test_auto_does_without_only_while_it_is_offline(registry, source, publish_glove, logged):
    assert train(source, vectors="auto")["vectors"] == "none"
    assert logged.text.count("Training without word vectors") == 1
    publish_glove(vectors_text())
    assert train(source, vectors="auto")["vectors"] == "glove.6B.50d"


def test_auto_does_without_vectors_that_cover_too_little_but_an_explicit_choice_stays(
    source, publish_glove, logged
):
    publish_glove(vectors_text(["the", "invoice", "#"]))
    assert candidate_of(new_run(source, vectors="auto")).lineage.settings["vectors"] == "none"
    assert "covers only" in logged.text
    assert candidate_of(new_run(source, vectors="glove.6B.50d")).lineage.settings["vectors"] == "glove.6B.50d"


def test_auto_gives_up_on_a_transient_fault_only_at_the_last_try(source, publish_glove, web):
    publish_glove(vectors_text())
    web.faults = [503, 503]
    run = new_run(source, vectors="auto")
    with pytest.raises(TransientError):
        steps.tokenize(run, steps.download(run), is_last_try=False)
    assert steps.tokenize(run, steps.download(run), is_last_try=True).recipe.vectors.choice == "none"
    assert not web.faults


def test_an_explicit_name_never_falls_back(source):
    with pytest.raises(InputError, match="CHUNKWISE_OFFLINE"):
        weights_of(source, vectors="glove.6B.50d")


@pytest.mark.parametrize(
    "words",
    [
        ("下雨 晴朗 台风 气温 多云", "足球 比赛 冠军 球队 教练"),
        ("あめ てんき たいふう くもり", "サッカー しあい チーム かんとく"),
        ("ฝนตก อากาศ พายุ เมฆ", "ฟุตบอล ทีม แชมป์ นักเตะ"),
        ("🌧️ ☀️ 🌪️ ☁️", "⚽ 🏆 👟 🥅"),
    ],
    ids=["Chinese", "Japanese", "Thai", "emoji"],
)
def test_text_without_spaces_is_learned(registry, tmp_path, words):
    topics = dict(zip(("weather", "sport"), words, strict=True))
    rows = [(text.replace(" ", ""), label) for text, label in tickets(400, topics=topics, noise=0)]
    assert train(write_csv(tmp_path / "rows.csv", rows), vectors="corpus")["test"]["accuracy"] > 0.95


def test_character_ngrams_see_through_compounds_and_typos(registry, source):
    texts = ["refundrequest", "parcell", "passwrd", "warrantyclaim"]
    train(source, char_ngrams=4)
    assert load_model("tickets").predict(texts) == list(TOPICS)
    assert len(set(load_model(f"tickets/{train(source)['version']}").predict(texts))) == 1
