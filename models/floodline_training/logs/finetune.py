"""Fine-tunes the network on a CPU."""

import random
from collections.abc import Callable

import torch

from floodline_agent.logs.symptoms.word_pieces import WordPieces
from floodline_training.logs.augment import Sampler
from floodline_training.logs.corpus import Corpus
from floodline_training.logs.network import LogNetwork, choose_vocabulary

_BATCH = 32
_LEARNING_RATE = 1.5e-4
_WARM_UP = 0.05
# Soft targets keep the scores from saturating on labels that are themselves a judgement.
_SMOOTHING = 0.01
# Symptoms are the smaller class, and an unfamiliar line would otherwise lean to ordinary.
_SYMPTOM_WEIGHT = 1.5


def fine_tune(corpus: Corpus, epochs: int, seed: int, report: Callable[[str], None]) -> tuple[LogNetwork, list[str]]:
    """The network and its vocabulary."""
    torch.manual_seed(seed)
    chance = random.Random(seed)
    sampler = Sampler(corpus, seed)
    drawn = [draw.text for draw in Sampler(corpus, seed).epoch()]
    vocabulary = choose_vocabulary({*drawn, *(example.template for example in corpus.labelled + corpus.everyday)})
    pieces = WordPieces(list(vocabulary))
    network = LogNetwork(list(vocabulary.values())).train()
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, weight_decay=0.01, fused=True)

    for number in range(epochs):
        examples = [(pieces.of(draw.text), draw.source) for draw in sampler.epoch()]
        # Batches of like length waste little on padding. The jitter keeps each from being all of one sort.
        examples.sort(key=lambda example: len(example[0]) * chance.uniform(0.92, 1.08))
        batches = [examples[start : start + _BATCH] for start in range(0, len(examples), _BATCH)]
        chance.shuffle(batches)
        wrong = 0
        for step, batch in enumerate(batches):
            done = (number + (step + 1) / len(batches)) / epochs
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
            tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids, _ in batch], batch_first=True)
            labels = torch.tensor([float(example.symptom) for _, example in batch])
            logits = network(tokens, (tokens != 0).float())
            targets = labels.clamp(_SMOOTHING, 1 - _SMOOTHING)
            optimizer.zero_grad()
            weights = 1 + labels * (_SYMPTOM_WEIGHT - 1)
            torch.autograd.backward(torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, weights))
            torch.nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            for (_, example), error in zip(batch, (logits.sigmoid() - labels).abs().tolist(), strict=True):
                sampler.learnt(example, error)
                wrong += error > 0.5
        report(f"epoch {number + 1} of {epochs}: {wrong} of {len(examples):,} examples wrong")
    return network.eval(), list(vocabulary)
