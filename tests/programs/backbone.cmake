# Runs the program in BACKBONE in the folder WORK, as a user would.

file(REMOVE_RECURSE ${WORK})
file(MAKE_DIRECTORY ${WORK})

# run(STATUS PATTERN ARGUMENT...). A failure must be one line on stderr.
function(run expected_status pattern)
  execute_process(COMMAND ${BACKBONE} ${ARGN}
    WORKING_DIRECTORY ${WORK} RESULT_VARIABLE status OUTPUT_VARIABLE out ERROR_VARIABLE err)
  if(expected_status EQUAL 1)
    set(out "${err}")
    set(pattern "^[^\n]*${pattern}[^\n]*\n$")
  endif()
  if(NOT status EQUAL expected_status OR NOT out MATCHES "${pattern}")
    message(FATAL_ERROR "backbone ${ARGN} gave status ${status}:\n${out}${err}")
  endif()
endfunction()

run(0 "seeded.*middle_conv.39.*\nforward: [0-9.]+ ms\n" --threads 1 --output 1 --picture a.png)
run(0 "forward" --threads=7 --repeat 2 --output 7)
execute_process(COMMAND ${CMAKE_COMMAND} -E compare_files ${WORK}/1 ${WORK}/7
  COMMAND_ERROR_IS_FATAL ANY)
file(READ ${WORK}/a.png signature LIMIT 4 HEX)
if(NOT signature STREQUAL 89504e47)
  message(FATAL_ERROR "The picture is no PNG file")
endif()

file(TOUCH ${WORK}/empty.bin)
run(0 "f16\nvoxels: 0 " empty.bin --dtype f16 --output empty --picture empty.png)
run(0 "zeros fill.*bf16.*conv_out.0" --model voxelres8x --dtype bf16 --picture res.png)
run(0 "tf32.*dec.0.block0.proj.0.*final +96 +19" --model spunet --dtype tf32 --picture unet.png)
run(0 "voxels: 0 " empty.bin --model spunet --picture empty.png)
run(1 "--model must be spmiddlefhd, voxelres8x or spunet" --model second)
run(0 "usage" --help)
run(1 "absent.bin" absent.bin)
run(1 "--layout" --weights 1)
run(1 "missing.*middle_conv.0.weight" --weights 1 --layout spconv2)
run(1 "--repeat.*'0'" --repeat 0)
run(1 "cuda:N" --device cuda)
run(1 "[Cc][Uu][Dd][Aa]" --device cuda:99)
run(1 "--colour" --colour red)
run(1 "cannot be written" empty.bin --picture absent/a.png)
