import os


def process(text):
    if text == "b" and os.environ["HPCFLOW_ATTEMPT"] == "attempt_1":
        raise ValueError(text)
    return {"upper": text.upper()}
