// Writes a picture as a PNG file, with stb.
#pragma once

#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>

#include <cstddef>
#include <ostream>
#include <spvox/io/replace_file.hpp>
#include <string>

namespace example {

struct Image {
  int width;
  int height;
  std::string palette;  // red, green and blue of up to 256 colours
  std::string pixels;   // a colour number for each, row by row
};

inline void write_png(const std::string& path, const Image& image) {
  std::string colours;
  for (const unsigned char pixel : image.pixels)
    colours.append(image.palette, 3 * std::size_t{pixel}, 3);
  spvox::io::replace_file("write_png", path, [&](std::ostream& file) {
    const auto write = [](void* stream, void* bytes, int size) {
      static_cast<std::ostream*>(stream)->write(static_cast<const char*>(bytes), size);
    };
    if (stbi_write_png_to_func(write, &file, image.width, image.height, 3, colours.data(), 0) == 0)
      file.setstate(std::ios::failbit);
  });
}

}  // namespace example
