"""From a CSV to an ONNX file that takes raw columns. Needs pandas and the `onnx` extra.

python table_to_onnx.py orders.csv late

The graph takes parsed cells. This script parses plain numbers, and dates such as 2024-12-31.
"""

import subprocess
import sys

import onnxruntime
import pandas as pd
from sklearn.model_selection import train_test_split

import sgai

path, label = sys.argv[1:]
train, test = train_test_split(pd.read_csv(path), random_state=0)
y_train, y_test = train.pop(label), test.pop(label)
model = sgai.AutoClassifier().fit(train, y_train)
print(f"estimator: {model.score(test, y_test):.3f}")

sgai.save(model, "model.safetensors")
export = ["sgai.export", "model=model.safetensors", "output=model.onnx", "inputs=columns"]
subprocess.run([sys.executable, "-m", *export], check=True)


# From here on, neither sgai nor PyTorch is needed.
def as_input(cells, kind):
    if kind == "tensor(string)":
        return cells.astype("string").str.strip().fillna("").to_numpy(object)
    if kind == "tensor(int64)":  # a date, in seconds
        return pd.to_datetime(cells, format="ISO8601").to_numpy("datetime64[s]").astype("int64")
    return cells.to_numpy(float)


session = onnxruntime.InferenceSession("model.onnx")
rows = {column.name: as_input(test[column.name], column.type) for column in session.get_inputs()}
predicted = model.classes_[session.run(["probabilities"], rows)[0].argmax(1)]
print(f"onnx: {(predicted == y_test).mean():.3f}")
