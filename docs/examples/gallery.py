"""Draws the manual's pictures into the current directory."""

from matplotlib import pyplot
from sklearn.datasets import load_wine

import fastbayes as fb
from fastbayes import plot

wine = load_wine(as_frame=True)
X, y = wine.data[["alcohol", "flavanoids"]], wine.target.map(lambda k: f"cultivar {k + 1}")
model = fb.GaussianClassifier().fit(X, y)
careful = fb.RejectOption.from_model(model, threshold=0.8, outlier_rate=0.005)
channel = fb.GaussianClassifier.from_parameters(
    [0, 3], variances=[1, 3], classes=["noise", "signal"], priors=[0.6, 0.4]
)

figure, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
plot.regions(careful, X, y, limits=[(10.5, 16.6), (-0.3, 5.3)], ax=left)
plot.densities(channel, ax=right).set_title(f"Bayes error {fb.bayes_error(channel):.2%}")
left.set_title(f"Predicted error {fb.bayes_error(model):.2%}, before rejecting")
figure.savefig("decisions.png", dpi=90)

figure, axes = pyplot.subplots(2, 3, figsize=(13, 7.5), layout="constrained")
plot.densities(fb.RejectOption.from_model(channel, 0.8), ax=axes[0, 0])
plot.regions(model, X, y, ax=axes[0, 1])
plot.roc(channel, null_class="noise", log=True, ax=axes[0, 2])
plot.chernoff(channel, ax=axes[1, 0])
plot.risk_curve(channel, [[0, 1], [5, 0]], ax=axes[1, 1])
plot.error_reject(model, ax=axes[1, 2])
figure.savefig("gallery.png", dpi=75)
print("Wrote decisions.png and gallery.png")
