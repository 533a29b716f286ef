"""Pass, review or block simulated payments, from a frame of text, flags and numbers, at each one's own costs."""

import numpy as np
import pandas as pd

import fastbayes as fb


def payments(n, rng):
    fraud = rng.random(n) < 0.02
    usual, odd = (
        rng.choice(["shop", "web", "phone", None], n, p=p) for p in ([0.6, 0.3, 0.05, 0.05], [0.1, 0.6, 0.2, 0.1])
    )
    frame = pd.DataFrame({"channel": np.where(fraud, odd, usual), "amount": rng.lognormal(3.5 + fraud, 1.1)})
    frame["new device"] = rng.random(n) < np.where(frame["channel"] == "shop", 0.02, 0.1 + 0.6 * fraud)
    frame["account age"] = np.where(rng.random(n) < 0.1, np.nan, rng.exponential(900 - 750 * fraud))
    return frame, np.where(fraud, "fraud", "genuine")


rng = np.random.default_rng(0)
(past, labels), (today, truth) = payments(300_000, rng), payments(100_000, rng)

rule = fb.MinimumRisk(fb.TAN(n_bins=20)).fit(past, labels)
loss = {
    "genuine": {"pass": 0, "review": 3, "block": 10 + 0.03 * today["amount"]},
    "fraud": {"pass": today["amount"], "review": 3, "block": 0},
}
print(pd.crosstab(truth, rule.predict(today, loss), rownames=["truth"], colnames=["action"]))
print(f"Predicted loss per payment: {rule.conditional_risk(today, loss).min(axis=1).mean():.2f}")
print(f"Real loss: {-rule.score(today, truth, loss=loss):.2f}")
print(f"If all were passed: {np.mean(today['amount'] * (truth == 'fraud')):.2f}")
