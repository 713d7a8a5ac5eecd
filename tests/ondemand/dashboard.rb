# Stands in for Open OnDemand's dashboard, and runs as the user.
#   dashboard.rb APP launch [FIELD=VALUE...]   stages and submits a session, and prints its job
#   dashboard.rb APP view                      prints the HTML that connects to the running session
%w[erb fileutils json open3 ostruct pathname securerandom yaml].each { |name| require name }

APP = Pathname(ARGV.shift)
SESSIONS = Pathname(Dir.home) / "ondemand/data/sys/dashboard/batch_connect/sys/jupyterlab/output"

module BatchConnect
  Session = Struct.new(:id) do
    def self.find(id) = new(id)
    def staged_root = SESSIONS / id

    def info
      node = run("squeue", "--noheader", "--format=%N", "--job", (staged_root / "job").read)
      OpenStruct.new(allocated_nodes: [OpenStruct.new(name: node)])
    end
  end
end

def run(*command, **options)
  output, status = Open3.capture2(*command, **options)
  status.success? ? output.strip : abort("#{command.first} failed")
end

def render(file, scope) = ERB.new(file.read, trim_mode: "-").result(scope)
def scope_of(values) = OpenStruct.new(values).instance_eval { binding }

def stage(session, form)
  dir = session.staged_root
  dir.parent.mkpath
  FileUtils.cp_r(APP / "template", dir, preserve: true)
  (dir / "user_defined_context.json").write(form.to_json)
  dir.glob("**/*.erb").each do |file|
    file.write(render(file, scope_of(session: session)))
    file.rename(file.sub_ext(""))
  end
end

# The steps of OnDemand's "basic" template.
def job_script(dir, conn_params)
  lines = (conn_params + %w[host port password]).map { |name| "#{name}: $#{name}" }
  <<~BASH
    #!/bin/bash
    cd #{dir}
    host=$(hostname)
    source #{dir}/before.sh
    #{dir}/script.sh &
    echo "#{lines.join("\n")}" >#{dir}/connection.yml
    wait $!
  BASH
end

def launch(answers)
  fields = YAML.load_file(APP / "form.yml")
  defaults = fields["form"].to_h { |name| [name, fields["attributes"].dig(name, "value").to_s] }
  form = defaults.merge(answers)
  submit = YAML.safe_load(render(APP / "submit.yml.erb", scope_of(form)))
  session = BatchConnect::Session.new(SecureRandom.uuid)
  stage(session, form)
  dir = session.staged_root
  options = ["-D", dir.to_s, "-o", "#{dir}/output.log", "-t", "60", "--export", "NONE"]
  script = job_script(dir, submit["batch_connect"].fetch("conn_params", []))
  job = run("sbatch", *options, *submit["script"]["native"], "--parsable", stdin_data: script)
  (dir / "job").write(job)
  job
end

# In OnDemand too, a local variable `session` hides any key of that name in connection.yml.
def view(session)
  connection = OpenStruct.new(YAML.load_file(session.staged_root / "connection.yml"))
  render(APP / "view.html.erb", connection.instance_eval { binding })
end

case ARGV.shift
when "launch" then puts launch(ARGV.to_h { |answer| answer.split("=", 2) })
when "view" then puts view(BatchConnect::Session.new(SESSIONS.children(false).first.to_s))
else abort "the commands are launch and view"
end
