// A Stan model as a child process that answers requests on its standard streams.
//
// This file is compiled twice. With BRIDGE_MAIN it is the protocol, which needs no Stan Math and
// is built once. Without, it wraps "model.hpp", which stanc wrote with --name=model.
//
// A block is a 64-bit count of bytes, then those bytes. A request is three 64-bit integers (an
// Operation and two flags) and a block of doubles. A reply is a 64-bit Status, a block of what the
// model printed, and a block with the result or the error's message. The first reply needs no
// request and reports on the constructor. runtime/cmdstan/bridge.py is the client.

#include <stan/io/var_context.hpp>

#include <memory>
#include <ostream>
#include <string>
#include <vector>

namespace bridge {

using Doubles = std::vector<double>;
using Names = std::vector<std::string>;

struct Model {
  virtual ~Model() {}
  virtual Names get_names(bool transformed, bool generated) = 0;
  virtual Names get_unconstrained_names() = 0;
  // Return the log density, followed by its gradient if `gradient` is set.
  virtual Doubles compute_density(const Doubles& point, bool propto, bool jacobian,
                                  bool gradient) = 0;
  virtual Doubles constrain(const Doubles& point, bool transformed, bool generated) = 0;
  virtual Doubles unconstrain(const Doubles& point) = 0;
};

std::unique_ptr<Model> create_model(stan::io::var_context& data, unsigned seed, std::ostream& out);

}  // namespace bridge

#ifndef BRIDGE_MAIN

#include <stan/model/model_header.hpp>

namespace model_namespace {
class model;
}

// Stan's own base class instantiates the density sixteen times for its virtual functions, which is
// much of a build. This one declares only what the generated class marks as final.
template <>
class stan::model::model_base_crtp<model_namespace::model> : public stan::model::prob_grad {
 public:
  using prob_grad::prob_grad;
  virtual std::string model_name() const = 0;
  virtual void constrained_param_names(bridge::Names&, bool, bool) const = 0;
  virtual void unconstrained_param_names(bridge::Names&, bool, bool) const = 0;
  virtual void transform_inits(const io::var_context&, Eigen::VectorXd&, std::ostream*) const = 0;
};

#define USING_R  // leaves out new_model(), which needs Stan's base class
#include "model.hpp"

namespace bridge {

class CompiledModel : public Model {
 public:
  CompiledModel(stan::io::var_context& data, unsigned seed, std::ostream& out)
      : model_(data, seed, &out), out_(out) {}

  Names get_names(bool transformed, bool generated) override {
    Names result;
    model_.constrained_param_names(result, transformed, generated);
    return result;
  }

  Names get_unconstrained_names() override {
    Names result;
    model_.unconstrained_param_names(result, false, false);
    return result;
  }

  Doubles compute_density(const Doubles& point, bool propto, bool jacobian,
                          bool gradient) override {
#ifdef __OPTIMIZE__
    // Plain doubles are quicker to run but double the build. Under propto they drop every term.
    if (!gradient && !propto) {
      Eigen::VectorXd theta = to_eigen<double>(point);
      return {log_prob<false>(theta, jacobian)};
    }
#endif
    stan::math::nested_rev_autodiff tape;
    auto theta = to_eigen<stan::math::var>(point);
    stan::math::var target =
        propto ? log_prob<true>(theta, jacobian) : log_prob<false>(theta, jacobian);
    Doubles result{target.val()};
    if (gradient) {
      target.grad();
      for (const auto& element : theta) result.push_back(element.adj());
    }
    return result;
  }

  Doubles constrain(const Doubles& point, bool transformed, bool generated) override {
    // The point is followed by the seed for the generated quantities.
    stan::rng_t rng = stan::services::util::create_rng(point.back(), 1);
    Eigen::VectorXd theta = to_eigen<double>(Doubles(point.begin(), point.end() - 1)), result;
    model_.write_array(rng, theta, result, transformed, generated, &out_);
    return Doubles(result.data(), result.data() + result.size());
  }

  Doubles unconstrain(const Doubles& point) override {
    Doubles result;
    model_.unconstrain_array(point, result, &out_);
    return result;
  }

 private:
  template <typename T>
  static Eigen::Matrix<T, -1, 1> to_eigen(const Doubles& point) {
    Eigen::Matrix<T, -1, 1> result(point.size());
    std::copy(point.begin(), point.end(), result.data());
    return result;
  }

  template <bool propto, typename T>
  T log_prob(Eigen::Matrix<T, -1, 1>& theta, bool jacobian) {
    return jacobian ? model_.log_prob<propto, true>(theta, &out_)
                    : model_.log_prob<propto, false>(theta, &out_);
  }

  model_namespace::model model_;
  std::ostream& out_;
};

std::unique_ptr<Model> create_model(stan::io::var_context& data, unsigned seed, std::ostream& out) {
  return std::unique_ptr<Model>(new CompiledModel(data, seed, out));
}

}  // namespace bridge

#else

#include <stan/io/json/json_data.hpp>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>

namespace bridge {

enum Operation { NAMES, UNCONSTRAINED_NAMES, DENSITY, GRADIENT, CONSTRAIN, UNCONSTRAIN };
enum Status { DONE, REJECTED, FAILED };

// End of input means that the parent has closed the model.
void read_bytes(FILE* input, void* buffer, size_t count) {
  if (std::fread(buffer, 1, count, input) != count) std::_Exit(0);
}

int64_t read_integer(FILE* input) {
  int64_t value;
  read_bytes(input, &value, sizeof value);
  return value;
}

template <typename Container>
Container read_block(FILE* input) {
  using Element = typename Container::value_type;
  Container block(read_integer(input) / sizeof(Element), Element());
  read_bytes(input, block.data(), block.size() * sizeof(Element));
  return block;
}

void write_integer(FILE* output, int64_t value) { std::fwrite(&value, sizeof value, 1, output); }

void write_block(FILE* output, const std::string& bytes) {
  write_integer(output, bytes.size());
  std::fwrite(bytes.data(), 1, bytes.size(), output);
}

// Stan's JSON data, with arrays of ints and reals beside it in binary, since parsing takes minutes
// for a large design matrix. Each array is four blocks: name, shape, ints and reals, column-major.
class Data : public stan::json::json_data {
 public:
  Data(std::istream& json, FILE* input) : json_data(json) {
    for (int64_t remaining = read_integer(input); remaining > 0; --remaining) {
      Array& array = arrays_[read_block<std::string>(input)];
      array.shape = read_block<std::vector<size_t>>(input);
      array.ints = read_block<std::vector<int>>(input);
      array.reals = read_block<Doubles>(input);
    }
  }

  bool contains_i(const std::string& name) const override {
    return has_array(name) ? !arrays_.at(name).ints.empty() : json_data::contains_i(name);
  }
  bool contains_r(const std::string& name) const override {
    return has_array(name) || json_data::contains_r(name);
  }
  std::vector<size_t> dims_i(const std::string& name) const override {
    return has_array(name) ? arrays_.at(name).shape : json_data::dims_i(name);
  }
  std::vector<size_t> dims_r(const std::string& name) const override {
    return has_array(name) ? arrays_.at(name).shape : json_data::dims_r(name);
  }
  std::vector<int> vals_i(const std::string& name) const override {
    return has_array(name) ? arrays_.at(name).ints : json_data::vals_i(name);
  }
  Doubles vals_r(const std::string& name) const override {
    return has_array(name) ? arrays_.at(name).reals : json_data::vals_r(name);
  }

 private:
  struct Array {
    std::vector<size_t> shape;
    std::vector<int> ints;
    Doubles reals;
  };

  bool has_array(const std::string& name) const { return arrays_.count(name); }

  std::map<std::string, Array> arrays_;
};

std::string encode(const Doubles& values) {
  return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
}

std::string encode(const Names& names) {
  std::string lines;
  for (const auto& name : names) lines += name + "\n";
  return lines;
}

std::string handle_request(Model& model, FILE* requests) {
  int64_t operation = read_integer(requests);
  bool first_flag = read_integer(requests);
  bool second_flag = read_integer(requests);
  auto point = read_block<Doubles>(requests);
  switch (operation) {
    case NAMES: return encode(model.get_names(first_flag, second_flag));
    case UNCONSTRAINED_NAMES: return encode(model.get_unconstrained_names());
    case DENSITY: return encode(model.compute_density(point, first_flag, second_flag, false));
    case GRADIENT: return encode(model.compute_density(point, first_flag, second_flag, true));
    case CONSTRAIN: return encode(model.constrain(point, first_flag, second_flag));
    case UNCONSTRAIN: return encode(model.unconstrain(point));
  }
  throw std::logic_error("unknown operation");
}

template <typename Handler>
void write_reply(FILE* output, std::ostringstream& printed, Handler handler) {
  Status status = DONE;
  std::string result;
  try {
    result = handler();
  } catch (const std::domain_error& error) {
    status = REJECTED;
    result = error.what();
  } catch (const std::exception& error) {
    status = FAILED;
    result = error.what();
  }
  write_integer(output, status);
  write_block(output, printed.str());
  write_block(output, result);
  std::fflush(output);
  printed.str("");
}

}  // namespace bridge

// Arguments: the data file (a block of JSON, a count of arrays, the arrays), and the seed.
int main(int, char** arguments) {
  using namespace bridge;
  // Ctrl-C reaches the whole process group, and the parent handles it.
  std::signal(SIGINT, SIG_IGN);
  // Replies use a separate descriptor, so that a library's output cannot corrupt them.
  FILE* replies = fdopen(dup(STDOUT_FILENO), "wb");
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::ostringstream printed;
  std::cout.rdbuf(printed.rdbuf());

  std::unique_ptr<Model> model;
  write_reply(replies, printed, [&] {
    std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(arguments[1], "rb"), std::fclose);
    if (!file) throw std::runtime_error(std::string("cannot open ") + arguments[1]);
    std::istringstream json(read_block<std::string>(file.get()));
    Data data(json, file.get());
    model = create_model(data, std::stoul(arguments[2]), printed);
    return "";
  });
  while (model) write_reply(replies, printed, [&] { return handle_request(*model, stdin); });
  std::_Exit(0);
}

#endif
