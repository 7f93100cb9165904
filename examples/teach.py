"""`teach.py MODEL TEST LESSON ...`: learn the folders in turn, and score the model after each.

They may be class folders, or data with boxes.
"""

import sys

import jaxinc

model, test, *lessons = sys.argv[1:]
for lesson in lessons:
    with jaxinc.show_progress():
        jaxinc.learn(model, lesson)
    scores = jaxinc.evaluate(model, test).per_class
    print(f"after {lesson}:", ", ".join(f"{name} {score:.0%}" for name, score in scores.items()))
