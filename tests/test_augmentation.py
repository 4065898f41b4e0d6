from hypothesis import given, settings
from hypothesis import strategies as st
from spanmill.models.augmentation import swap_mentions
from spanmill.models.documents import Document, Entity
from tiny import labelled


def mentions(document):
    return {(e.type, *(document.text[start:end] for start, end in e.spans)) for e in document.entities}


def test_a_mention_travels_with_what_is_nested_in_it_and_an_outer_entity_grows():
    documents = [
        labelled("在闻砚秋家中", ("place", "闻砚秋家中"), ("person", "闻砚秋")),
        labelled("去柏景的店里了", ("place", "柏景的店里"), ("person", "柏景")),
    ]
    made = swap_mentions(documents, 20)
    assert {each.text for each in made} == {"在柏景的店里", "在柏景家中", "去闻砚秋家中了", "去闻砚秋的店里了"}
    for each in made:
        place = each.text[1:].removesuffix("了")
        assert mentions(each) == {("place", place), ("person", "柏景" if "柏景" in place else "闻砚秋")}


def test_a_discontinuous_entity_survives_a_swap_in_its_gap():
    documents = [
        labelled("周杰伦的音乐和电影", ("work", "周杰伦的", "电影"), ("kind", "音乐")),
        labelled("流行歌曲", ("kind", "流行歌曲")),
    ]
    made = {each.text: mentions(each) for each in swap_mentions(documents, 1)}
    assert made["周杰伦的流行歌曲和电影"] == {("work", "周杰伦的", "电影"), ("kind", "流行歌曲")}


def test_crossing_entities_and_lone_mentions_are_left_alone():
    crossing = labelled("甲乙丙", ("a", "甲乙"), ("a", "乙丙"))
    assert swap_mentions([crossing, labelled("丁", ("b", "丁")), Document("2", "")], 3) == []


def test_the_seed_and_the_number_of_copies_decide():
    documents = [labelled(f"买{name}", ("brand", name), id=name) for name in "甲乙丙丁"]
    assert swap_mentions(documents, 2, seed=1) == swap_mentions(documents, 2, seed=1) != swap_mentions(documents, 2)
    assert [len({each.id for each in swap_mentions(documents, copies)}) for copies in (0, 0.5, 3)] == [0, 2, 12]


@st.composite
def bracketed(draw):
    """Texts of nested brackets, each pair an entity named for its bracket, so that the text tells the right labels."""
    inner = st.recursive(
        st.text("xy", max_size=2),
        lambda part: st.builds(
            lambda pair, parts: pair[0] + "".join(parts) + pair[1],
            st.sampled_from(["()", "[]"]),
            st.lists(part, max_size=3),
        ),
        max_leaves=5,
    )
    text = "".join(draw(st.lists(inner, max_size=4)))
    return Document("0", text, tuple(brackets(text)))


def brackets(text):
    opened = []
    for at, character in enumerate(text):
        if character in "([":
            opened.append(at)
        elif character in ")]":
            yield Entity(character, ((opened.pop(), at + 1),))


@settings(max_examples=60)
@given(st.lists(bracketed(), max_size=5))
def test_offsets_are_right_at_any_depth(documents):
    for made in swap_mentions(documents, 3):
        assert sorted(made.entities) == sorted(brackets(made.text))
