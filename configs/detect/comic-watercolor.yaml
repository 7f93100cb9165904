# jaxinc run detect/comic-watercolor --data COMIC --data WATERCOLOR --out RUN
description: Tables 1 and 3 of the detection paper, Comic → Watercolor
extends: detect/paper
tasks:
  - {name: comic, settings: {batch_size: 8}}
  - {name: watercolor, settings: {batch_size: 8}}
