include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)

set(scan ${CMAKE_CURRENT_LIST_DIR}/../data/samples/kitti.bin)
run(0 "3 points, 1 in range.*\ncar .*\ntraffic_cone .*seeded" ${scan} --output boxes)
require_png(boxes.png)
run(0 "\n0 boxes" ${scan} --min-score 1 --dtype f16 --picture none.png)
run(1 "missing.*backbone_3d.conv_input.0.weight" ${scan} --weights boxes)
run(1 "--picture and --weights are both" --weights boxes --picture boxes)
run(0 "usage" --help)
