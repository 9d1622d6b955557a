"""A real entailment model, and the batches that requests share."""

import asyncio
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from gadserve.errors import Unavailable
from gadserve.judging.base import Pair
from gadserve.judging.batching import Batching
from gadserve.judging.opening import open_judge
from vllm.entrypoints.pooling.classify.protocol import ClassificationCompletionRequest

from tests.support.judges import SMALL_JUDGE

REFUNDS = "Refunds are paid within five working days."


@pytest.fixture(scope="module")
async def judge():
    return await open_judge(SMALL_JUDGE)


async def test_it_tells_entailment_from_contradiction_and_silence(judge):
    claims = ["Refunds take at most five working days.", "Refunds are never paid.", "Cats purr."]
    scores = await judge.support([Pair(REFUNDS, claim) for claim in claims])
    assert [score > 0.5 for score in scores] == [True, False, False]


async def test_evidence_past_the_models_length_is_read(judge):
    pairs = [
        Pair("Refunds are never paid. " * 85 + "." * 200 + end, REFUNDS) for end in ("", REFUNDS)
    ]
    without, with_it = await judge.support(pairs)
    assert without < with_it


async def test_a_claim_too_long_to_read_is_not_supported(judge):
    assert await judge.support([Pair(REFUNDS, REFUNDS * 100)]) == [0]


async def test_a_model_that_is_no_judge_is_refused_by_name():
    with pytest.raises(ValueError, match="--gad-judge cannot use /nowhere"):
        await open_judge("/nowhere")


def numbered(numbers):
    return [Pair("", str(number)) for number in numbers]


async def test_requests_share_batches_and_a_long_one_holds_up_no_other():
    batches = []

    async def score(pairs):
        batches.append([int(pair.claim) for pair in pairs])
        await asyncio.sleep(0)
        return batches[-1]

    judge = Batching(score)
    long, short = await asyncio.gather(
        judge.support(numbered(range(100))), judge.support(numbered([-1]))
    )
    assert (long, short) == (list(range(100)), [-1])
    assert {0, -1} <= set(batches[0])


async def test_a_fault_reaches_its_requests_and_the_next_ones_are_served():
    async def score(pairs):
        if pairs[0].claim == "0":
            raise Unavailable("down")
        return [1.0]

    judge = Batching(score)
    with pytest.raises(Unavailable):
        await judge.support(numbered([0]))
    assert await judge.support(numbered([1])) == [1.0]


@pytest.fixture
def classifier():
    """A vLLM with a classifier whose second label is entailment. It serves its own protocol."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            reply = {"token_strs": ["[CLS]", "[SEP]"]}
            if self.path == "/classify":
                request = ClassificationCompletionRequest.model_validate(body)
                assert not request.model_extra
                reply = {"data": [classified(*text.split("[SEP]")) for text in request.input]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def classified(evidence, claim):
        entails = claim.rstrip(".") in evidence
        probs = [0.1, 0.9] if entails else [0.8, 0.2]
        return {"label": "ENTAILMENT" if entails else "NEUTRAL", "probs": probs}

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


async def test_an_endpoint_judges_and_its_loss_is_never_a_pass(classifier):
    judge = await open_judge(f"http://127.0.0.1:{classifier.server_port}/classify")
    pairs = [Pair(REFUNDS, "Refunds are paid."), Pair("Tea [SEP] costs", "Cats purr.")]
    assert await judge.support(pairs) == [0.9, 0.2]
    classifier.shutdown()
    classifier.server_close()
    with pytest.raises(Unavailable):
        await judge.support(pairs)
