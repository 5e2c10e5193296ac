"""The names that columns usually have, as `cells.key` spells them."""

SURE_TEXTS = ("text", "texts", "sentence")
TEXTS = (
    *SURE_TEXTS,
    *("review", "tweet", "content", "comment", "body", "document", "article", "message", "input", "inputs", "source"),
)
#: Two texts that a classifier takes together.
PAIRS = (
    ("sentence1", "sentence2"),
    ("sentence 1", "sentence 2"),
    ("sentence a", "sentence b"),
    ("text1", "text2"),
    ("text 1", "text 2"),
    ("text a", "text b"),
    ("text", "text pair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("query", "passage"),
)
QUERIES = ("query", "question", "anchor")
PASSAGES = ("positive", "pos", "passage", "context", "document", "paragraph", "text", "answer")
CONTEXTS = ("context", "passage", "paragraph", "document", "text")
ANSWERS = ("answers.text", "answers", "answer", "answer text")
WORDS = ("tokens", "words")
TAGS = ("ner tags", "ner", "tags", "labels")
TURNS = ("messages", "conversations", "conversation", "chosen")
INSTRUCTIONS = ("instruction", "prompt", "question", "query", "problem")
DETAILS = ("input", "context")  # what an instruction is about
RESPONSES = ("output", "response", "completion", "chosen", "answer", "solution")
SYSTEM = ("system", "system prompt")

SURE_LABELS = ("label", "labels", "gold", "gold label", "true label", "ground truth")
LABELS = (*SURE_LABELS, "class", "target", "targets", "sentiment", "category", "y")
TARGETS = (*SURE_LABELS, "target", "targets", "summary", "highlights", "translation", "output", "y")
SCORES = (*SURE_LABELS, "score", "scores", "similarity", "relevance", "rating", "target", "targets", "y")
GUESSES = ("pred", "preds", "predicted", "prediction", "predictions")  # a word of a column that holds no truth
IDS = ("id", "idx", "index", "uuid", "guid", "url", "unnamed:")  # a word of a column that only tells rows apart

#: A row with one of these is a header.
KNOWN = frozenset(
    (*TEXTS, *LABELS, *TARGETS, *SCORES, *QUERIES, *WORDS, *TURNS, *INSTRUCTIONS, *(pair[0] for pair in PAIRS))
)
