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

amount = fb.column("amount")
loss = {
    "genuine": {"pass": 0, "review": 3, "block": 10 + 0.03 * amount},
    "fraud": {"pass": amount, "review": 3, "block": 0},
}
rule = fb.MinimumRisk(fb.TAN(n_bins=20), loss, max_rate={"review": 0.03}).fit(past, labels)
print(f"Expected loss per payment: {rule.risk_estimate_:.2f}, with reviews priced {rule.prices_[1]:.2f} higher\n")
print(fb.evaluate(rule, today, truth))
