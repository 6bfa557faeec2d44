// Writes a PNG file with a palette and no compression, which needs no library.
#pragma once

#include <cstdint>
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

inline std::string big_endian(std::size_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

inline std::string png_chunk(const std::string& type, const std::string& data) {
  std::uint32_t crc = ~0U;
  for (const char byte : type + data) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0xedb88320U);
  }
  return big_endian(data.size()) + type + data + big_endian(~crc);
}

/// A zlib stream with one stored block for each row.
inline std::string png_data(const Image& image) {
  std::string stream{0x78, 0x01};
  std::uint32_t sum = 1;
  std::uint32_t sum_of_sums = 0;
  const auto width = static_cast<std::size_t>(image.width);
  for (int y = 0; y < image.height; ++y) {
    const std::string row = '\0' + image.pixels.substr(y * width, width);  // filter 0: none
    stream += static_cast<char>(y + 1 == image.height);
    for (const std::size_t length : {row.size(), ~row.size()}) {
      stream += {static_cast<char>(length), static_cast<char>(length >> 8)};
    }
    stream += row;
    for (const char byte : row) {
      sum = (sum + static_cast<unsigned char>(byte)) % 65521;
      sum_of_sums = (sum_of_sums + sum) % 65521;
    }
  }
  return stream + big_endian(sum_of_sums << 16 | sum);
}

inline void write_png(const std::string& path, const Image& image) {
  const std::string eight_bit_palette{8, 3, 0, 0, 0};
  spvox::io::replace_file("write_png", path, [&](std::ostream& file) {
    file << "\x89PNG\r\n\x1a\n"
         << png_chunk("IHDR",
                      big_endian(image.width) + big_endian(image.height) + eight_bit_palette)
         << png_chunk("PLTE", image.palette) << png_chunk("IDAT", png_data(image))
         << png_chunk("IEND", "");
  });
}

}  // namespace example
