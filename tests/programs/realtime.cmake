include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)

run(0 "in turn: [0-9 ]* 0 .*frames: 7, each equal.*median: [0-9.]+ ms\nworst: [0-9.]+ ms\n" --frames 7)
run(0 "usage" --help)
run(1 "--frames: Value 0 " --frames 0)
run(1 "[Cc][Uu][Dd][Aa]" --device cuda:99)
run(1 "scan.bin" scan.bin)
