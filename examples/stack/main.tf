# A database, two app hosts and a load balancer. The database makes a token that the app hosts
# need. Raise `revision` to provision again: only what has changed is then reloaded.
# Set DB_PASSWORD in the environment first.

variable "database" {
  type = object({ host = string, port = optional(number, 22) })
}

variable "apps" {
  type = list(object({ host = string, port = optional(number, 22), http_port = optional(number, 8080) }))
}

variable "balancer" {
  type = object({ host = string, port = optional(number, 22), http_port = optional(number, 80) })
}

variable "user" {
  type = string
}

variable "private_key_path" {
  type = string
}

variable "balancing" {
  description = "A directive of nginx that chooses among the app hosts."
  type        = string
  default     = "least_conn"
}

variable "revision" {
  type    = number
  default = 1
}

locals {
  install_nginx = ["apt-get update", "apt-get install -y nginx"]
  reload_nginx  = ["if pgrep -x nginx >/dev/null; then nginx -s reload; else nginx; fi"]
}

resource "terraform_data" "database" {
  triggers_replace = var.revision

  connection {
    host        = var.database.host
    port        = var.database.port
    user        = var.user
    private_key = file(var.private_key_path)
  }

  provisioner "bootstrap" {
    sudo = true

    step {
      name   = "Create the account"
      unless = "id store"
      inline = ["useradd --system --create-home --home-dir /var/lib/store --shell /usr/sbin/nologin store"]
    }

    step {
      name   = "Make the join token"
      run_as = "store"
      unless = "test -s join-token"
      inline = ["umask 077", "openssl rand -hex 16 >join-token"]
    }

    download {
      source      = "/var/lib/store/join-token"
      destination = "secrets/join-token"
      secret      = true
    }
  }
}

resource "terraform_data" "app" {
  count            = length(var.apps)
  depends_on       = [terraform_data.database]
  triggers_replace = var.revision

  connection {
    host        = var.apps[count.index].host
    port        = var.apps[count.index].port
    user        = var.user
    private_key = file(var.private_key_path)
  }

  provisioner "bootstrap" {
    sudo               = true
    secret_environment = ["DB_PASSWORD"]
    vars               = { database = var.database.host, port = var.apps[count.index].http_port }

    install {
      unless = "command -v nginx"
      inline = local.install_nginx
    }

    file {
      source      = "secrets/join-token"
      destination = "/etc/app/join-token"
      secret      = true
    }

    file {
      template    = "${path.module}/app.env.hbs"
      destination = "/etc/app/app.env"
    }

    file {
      source      = "${path.module}/site/"
      destination = "/srv/site"
      exclude     = ["uploads/"]
      purge       = true
    }

    file {
      template      = "${path.module}/app.conf.hbs"
      destination   = "/etc/nginx/conf.d/app.conf"
      after_install = true
      validate      = "nginx -t"
      on_change     = local.reload_nginx
    }
  }
}

resource "terraform_data" "balancer" {
  depends_on       = [terraform_data.app]
  triggers_replace = var.revision

  connection {
    host        = var.balancer.host
    port        = var.balancer.port
    user        = var.user
    private_key = file(var.private_key_path)
  }

  provisioner "bootstrap" {
    sudo = true
    vars = { apps = var.apps, balancing = var.balancing, port = var.balancer.http_port }

    install {
      unless = "command -v nginx"
      inline = local.install_nginx
    }

    file {
      template      = "${path.module}/balancer.conf.hbs"
      destination   = "/etc/nginx/conf.d/balancer.conf"
      after_install = true
      validate      = "nginx -t"
      on_change     = local.reload_nginx
    }

    # Debian's own site would answer on port 80.
    file {
      content       = "# Replaced by conf.d/balancer.conf.\n"
      destination   = "/etc/nginx/sites-available/default"
      after_install = true
      on_change     = local.reload_nginx
    }
  }
}
