"""The two-layer network on real data: 569 tumours, 30 measurements of each, a quarter held out."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import tinygraph as tg

rows, labels = load_breast_cancer(return_X_y=True)
train, test, Y_train, Y_test = train_test_split(rows, labels, stratify=labels, random_state=0)

# The scale comes from the training part alone. The transposes make each example a column.
scaler = StandardScaler().fit(train)
X_train, X_test = scaler.transform(train).T, scaler.transform(test).T

net = tg.Network([30, 16, 1], ["tanh", "sigmoid"], l2=1.0)
history = net.fit(X_train, Y_train, steps=2000, lr=0.1)
accuracy = net.accuracy(X_test, Y_test)

print(f"{net}: loss {history.losses[0]:.3f} -> {history.losses[-1]:.3f}")
print(f"{len(history.losses):,} steps in {history.seconds:.2f} s, back end {history.backend}")
print(f"training accuracy {net.accuracy(X_train, Y_train):.1%} on {len(Y_train)} examples")
print(f"held-out accuracy {accuracy:.1%} on {len(Y_test)} examples")
