-- wrk script: post one file again and again, then print the result as a line of JSON.
-- Arguments: the file and, for the binary form, the length of its JSON header.
-- With `lines` in place of that length, each line of the file is a JSON body, and they take turns.

local requests, sent = {}, 0

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  local by_line = arguments[2] == "lines"
  local header_length = not by_line and arguments[2] or nil
  wrk.headers["Inference-Header-Content-Length"] = header_length
  wrk.headers["Content-Type"] = header_length and "application/octet-stream" or "application/json"
  for body in file:read("*a"):gmatch(by_line and "[^\n]+" or ".+") do
    table.insert(requests, wrk.format("POST", nil, nil, body))
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"per_second": %f, "p50_ms": %f, "p99_ms": %f, "failures": %d}',
    summary.requests * 1e6 / summary.duration,
    latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
