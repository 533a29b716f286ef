"""Draws the manual's pictures into the current directory."""

from matplotlib import pyplot
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.model_selection import train_test_split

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
left.set_title("Three cultivars of wine, with unsure and unusual rows rejected")
figure.savefig("decisions.png", dpi=90)

figure, axes = pyplot.subplots(2, 4, figsize=(17, 7.5), layout="constrained")
plot.densities(fb.RejectOption.from_model(channel, 0.8), ax=axes[0, 0])
plot.regions(model, X, y, ax=axes[0, 1])
plot.roc(channel, null_class="noise", log=True, ax=axes[0, 2])
plot.chernoff(channel, ax=axes[1, 0])
plot.risk_curve(channel, [[0, 1], [5, 0]], ax=axes[1, 1])
plot.error_reject(model, ax=axes[1, 2])
cancer = load_breast_cancer()
rows, new_rows, labels, new_labels = train_test_split(
    cancer.data, cancer.target_names[cancer.target], random_state=0, test_size=0.5
)
calibrated = fb.Calibrated(fb.NaiveBayes()).fit(rows, labels)
for each in (calibrated.estimator_, calibrated):
    plot.reliability(each, new_rows, new_labels, ax=axes[0, 3])
    plot.decision_curve(each, new_rows, new_labels, ax=axes[1, 3])
figure.savefig("gallery.png", dpi=75)
print("Wrote decisions.png and gallery.png")
