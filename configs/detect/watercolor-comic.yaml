# jaxinc run detect/watercolor-comic --data WATERCOLOR --data COMIC --out RUN
description: Tables 1 and 3 of the detection paper, Watercolor → Comic
extends: detect/paper
tasks:
  - {name: watercolor, settings: {batch_size: 8}}
  - {name: comic, settings: {batch_size: 8}}
