include(${CMAKE_CURRENT_LIST_DIR}/run.cmake)

# Each cell reads channel 0 of its left neighbour, its own channel 1, and twice channel 0 on its right.
run(0 "^output: 8 15 9
input gradient: 10 1 102 10 20 100
weight gradient: 0 0 0 0 0 0 310 420 531 642 53 64 0 0 0 0 0 0
$" --device ${DEVICE})
run(0 "usage" --help)
run(1 "[Cc][Uu][Dd][Aa]" --device cuda:99)
