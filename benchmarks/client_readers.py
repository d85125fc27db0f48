"""Reads a drawn page with an OCR client as it is published, on whichever `paddle` it imports.

Its last line is JSON: the text, and the seconds of each call. `benchmarks.clients` runs it.
"""

import argparse
import json
import os
import pickle
import sys
import time
from pathlib import Path

from benchmarks.workloads import draw_page

DETECTOR, RECOGNISER, TURNER = "PP-OCRv4_mobile_det", "PP-OCRv4_mobile_rec", "ch_ppocr_cls"
PAGE = draw_page(800, 720)


def _paddleocr3(onednn, **settings):
    from paddleocr import PaddleOCR

    reader = PaddleOCR(**settings, **({} if onednn else {"enable_mkldnn": False}))
    return lambda page: reader.predict(page)[0]["rec_texts"]


def paddleocr3(models, onednn):
    return _paddleocr3(
        onednn,
        text_detection_model_name=DETECTOR,
        text_detection_model_dir=f"{models}/{DETECTOR}",
        text_recognition_model_name=RECOGNISER,
        text_recognition_model_dir=f"{models}/{RECOGNISER}",
        use_doc_orientation_classify=False,
        use_doc_unwarping=False,
        use_textline_orientation=False,
    )


def paddleocr3_five(models, onednn):
    """The default pipeline. Only the folders are given."""
    return _paddleocr3(
        onednn,
        doc_orientation_classify_model_dir=f"{models}/PP-LCNet_x1_0_doc_ori",
        doc_unwarping_model_dir=f"{models}/UVDoc",
        text_detection_model_dir=f"{models}/PP-OCRv6_medium_det",
        textline_orientation_model_dir=f"{models}/PP-LCNet_x1_0_textline_ori",
        text_recognition_model_dir=f"{models}/PP-OCRv6_medium_rec",
    )


def paddleocr2(models, onednn):
    """It leaves oneDNN off by default."""
    from paddleocr import PaddleOCR

    reader = PaddleOCR(
        det_model_dir=f"{models}/{DETECTOR}",
        rec_model_dir=f"{models}/{RECOGNISER}",
        cls_model_dir=f"{models}/{TURNER}",
        use_angle_cls=True,
    )
    return lambda page: [text for _, (text, _) in reader.ocr(page)[0]]


def rapidocr3(models, onednn):
    """It always switches oneDNN off."""
    from rapidocr import EngineType, ModelType, OCRVersion, RapidOCR

    settings = {"Rec.rec_keys_path": f"{models}/ppocr_keys_v1.txt"}
    for task, folder in (("Det", DETECTOR), ("Cls", TURNER), ("Rec", RECOGNISER)):
        settings[f"{task}.engine_type"], settings[f"{task}.model_dir"] = (
            EngineType.PADDLE,
            f"{models}/{folder}",
        )
        settings[f"{task}.ocr_version"], settings[f"{task}.model_type"] = OCRVersion.PPOCRV4, ModelType.MOBILE
    reader = RapidOCR(params=settings)
    return lambda page: list(reader(page).txts)


def record_predictors():
    """Gives a dictionary that comes to hold each model's first input and its answer to that."""
    from paddle import inference

    create, seen = inference.create_predictor, {}

    def create_and_watch(config):
        predictor = create(config)
        run = predictor.run

        def run_and_record():
            run()
            if config.prog_file() not in seen:
                fed = predictor.get_input_handle(predictor.get_input_names()[0])
                answer = predictor.get_output_handle(predictor.get_output_names()[0])
                seen[config.prog_file()] = fed.copy_to_cpu(), answer.copy_to_cpu()

        predictor.run = run_and_record
        return predictor

    inference.create_predictor = create_and_watch
    return seen


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader")
    parser.add_argument("models")
    parser.add_argument("calls", type=int)
    parser.add_argument("--paddle-from", help="a folder that holds real Paddle")
    parser.add_argument("--no-onednn", action="store_true")
    parser.add_argument("--record", type=Path, help="a file for each model's first input and answer")
    options = parser.parse_args()
    os.environ.update(PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK="True", NO_ALBUMENTATIONS_UPDATE="1")
    if options.paddle_from:
        sys.path.append(options.paddle_from)
    seen = record_predictors() if options.record else None
    read = globals()[options.reader](options.models, not options.no_onednn)
    seconds = []
    for _ in range(options.calls):
        start = time.perf_counter()
        text = read(PAGE)
        seconds.append(time.perf_counter() - start)
    if options.record:
        options.record.write_bytes(pickle.dumps(seen))
    print(json.dumps({"text": text, "seconds": seconds, "paddle": sys.modules["paddle"].__name__}))


if __name__ == "__main__":
    main()
